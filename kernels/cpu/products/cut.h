#pragma once

// How large products are cut into tiles.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/cpu/products/multiplier.h"
#include "kernels/cpu/routines.h"

namespace ppl::cpu {

// Between slices a strip's sums wait in the workspace, which limits it to this many columns.
inline constexpr int64_t strip_columns = 768;
// The least work that is worth a second thread.
inline constexpr double shared_multiplications = 1 << 21;

// An axis cut into pieces of one length, but for the last.
struct Cut {
  int64_t extent;
  int64_t length;

  // As few pieces as `longest` allows, and nearly equal.
  static Cut evenly(int64_t extent, int64_t longest) {
    const int64_t length = round_up(divide_up(extent, divide_up(extent, longest)), piece_unit);
    return {extent, std::min(extent, length)};
  }

  int64_t pieces() const { return divide_up(extent, length); }
  int64_t start(int64_t piece) const { return piece * length; }
  int64_t size(int64_t piece) const { return std::min(length, extent - start(piece)); }
};

// The memory of a matrix, in its own order.
inline Runs runs_of(Matrix x, int64_t rows, int64_t columns) {
  if (x.column_stride != 1) std::swap(rows, columns);
  const int64_t bytes = size_of(x.first.dtype);
  return {x.first.address, rows, columns * bytes,
          (x.column_stride == 1 ? x.row_stride : x.column_stride) * bytes};
}

}  // namespace ppl::cpu
