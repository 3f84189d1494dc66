// Reslice walks a rank's part of a split tensor row by row, so that no pack straddles two rows.

#include <algorithm>

#include "kernels/cuda/access.cuh"

namespace ppl::cuda {
namespace {

// A run starts at column `start` of one of y's rows, which have `y_length`. Its columns
// [first, last) come from x, in whose rows of `length` they lie `shift` later.
struct Window {
  int64_t first, last;
  int64_t length, shift;
  int64_t y_length, start;
};

template <class P>
__global__ void __launch_bounds__(block_size)
    reslice(Runs runs, Window held, float fill, P x, P y) {
  const int64_t row = runs.own_run();
  const int64_t column = runs.own_column();
  if (row >= runs.count) return;
  const int count = pack_count(column, runs.length);
  const int64_t from = row * held.length + held.shift + column;
  const Pack<> values = column >= held.first && column + count <= held.last
                            ? each([](float value) { return value; }, x.load(from, count))
                            : pack_of([&](int k) {
                                const bool inside =
                                    column + k >= held.first && column + k < held.last;
                                return inside ? x.get(from + k) : fill;
                              });
  y.store(row * held.y_length + held.start + column, values, count);
}

}  // namespace

Routine routine(const kernel::Reslice& op, const Operands& operands, Alignments alignments) {
  const int64_t n = operands[0].shape[1];
  const int64_t rows = operands[1].shape[0];
  const int64_t m = operands[1].shape[1];
  const Pointers at(operands, alignments);
  const bool packed = at.all_packed() && n % pack_size == 0 && m % pack_size == 0;
  const float fill = as_element(op.fill, operands[1].dtype);
  return [=](const Launch& call) {
    const int64_t x_start = op.from.coordinate(call.context.rank) * n;
    const int64_t start = op.keeps ? x_start : 0;
    const Runs runs{rows, op.keeps ? std::min(n, m - start) : m};
    if (runs.length <= 0) return;
    const int64_t y_start = op.to.coordinate(call.context.rank) * m + start;
    const Window held{x_start - y_start,
                      std::min(std::min(x_start + n, op.whole) - y_start, runs.length),
                      n,
                      y_start - x_start,
                      m,
                      start};
    launch_either<reslice<PackedBf16>, reslice<Floats>>(packed, runs.grid(), call.stream, runs,
                                                        held, fill, at(call, 0), at(call, 1));
  };
}

}  // namespace ppl::cuda
