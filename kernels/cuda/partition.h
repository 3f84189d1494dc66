#pragma once

// How kernels divide their work among threads. It follows from shapes alone, not from the GPU or
// from addresses, and so does the order of every sum.

#include <cstdint>
#include <span>

#include "kernels/kernel.h"

namespace ppl::cuda {

inline constexpr int warp_size = 32;
inline constexpr int block_size = 256;  // No block is larger.
inline constexpr int pack_size = 8;     // The neighbours that a thread takes: 16 bytes of bf16.

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The elements of a few tensors of one shape. Neighbouring axes are merged wherever every tensor
// allows it, and the innermost comes first. A thread takes one pack of that axis.
struct Space {
  static constexpr int most_tensors = max_operands;

  explicit Space(std::span<const Tensor> tensors);

  // Whether each pack is whole and dense, and a whole number of packs from its tensor's start.
  bool has_regular_packs() const;

  int axes = 1;
  int64_t packs;
  int64_t row_packs;
  int64_t extents[max_axes] = {1};
  int64_t strides[max_axes][most_tensors] = {};
};

// The rows of a dense tensor, each for a team of threads: a part of a warp, or a whole block.
// Long rows that are only summed are cut into segments, with a team for each.
struct Rows {
  static Rows whole(const Tensor& tensor);
  static Rows segmented(int64_t count, int64_t length);

  int64_t teams() const { return count * segments; }
  int64_t segment_sums_bytes() const { return segments == 1 ? 0 : teams() * sizeof(double); }

  int64_t count;
  int64_t length;
  int64_t segments;  // Of each row.
  int64_t segment_length;
  int team_size;  // A power of two.
};

// Sums over the middle axis of [outer, n, inner]. A thread adds up one pack of columns, in every
// `layers`-th row of a group of rows. Then the layers are added, and last the groups.
struct Columns {
  static Columns grouped(int64_t outer, int64_t n, int64_t inner);

  // The sums over the groups' sums, which are fp32 [outer, groups, inner].
  Columns of_groups() const;

  int64_t group_sums_bytes() const;

  int64_t outer, n, inner;
  int64_t row_packs;
  int64_t bands;  // The blocks that lie side by side.
  int64_t groups;
  int64_t group_rows;
  int layers;  // A power of two.
};

// Whole rows, of which each block takes a run and adds up `width` sums over it: a row's worth for
// each of `sums`. Without sums, a team takes just one row.
struct RowBlocks {
  RowBlocks(const Rows& rows, int sums);

  int64_t block_sums_bytes() const { return blocks * width * size_of(DType::f32); }

  int teams;  // Of each block.
  int64_t block_rows;
  int64_t blocks;
  int64_t width;
};

// What the embedding's gradient sorts: an id in the high half, and its token's index in the low.
using TokenKey = uint64_t;

}  // namespace ppl::cuda
