#include "kernels/cuda/partition.h"

#include <algorithm>
#include <bit>

namespace ppl::cuda {
namespace {

// A long sum is spread over about this many blocks, which fill an H100 once.
constexpr int64_t enough_blocks = 1024;

// The loads that a thread should have, so that they overlap and outweigh its part in a reduction.
constexpr int64_t thread_loads = 4;

int power_of_two(int64_t at_least, int64_t at_most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min(at_least, at_most))));
}

int team_size_for(int64_t length) {
  const int64_t packs = divide_up(length, pack_size);
  return std::max(power_of_two(packs, warp_size),
                  power_of_two(divide_up(packs, thread_loads), block_size));
}

Columns columns_in(int64_t most_blocks, int64_t outer, int64_t n, int64_t inner) {
  Columns columns{outer, n, inner, divide_up(inner, pack_size)};
  // At most 32 layers leave 8 threads side by side, which read a whole cache line.
  columns.layers = power_of_two(divide_up(n, thread_loads), 32);
  columns.bands = divide_up(outer * columns.row_packs, block_size / columns.layers);
  const int64_t step = columns.layers * thread_loads;
  const int64_t most_groups = divide_up(most_blocks, columns.bands);
  columns.group_rows = divide_up(divide_up(n, most_groups), step) * step;
  columns.groups = divide_up(n, columns.group_rows);
  return columns;
}

}  // namespace

Space::Space(std::span<const Tensor> tensors) {
  const Shape& shape = tensors[0].shape;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    bool merges = extents[axes - 1] > 1;
    for (size_t i = 0; i < tensors.size(); ++i) {
      merges = merges && tensors[i].strides[axis] == strides[axes - 1][i] * extents[axes - 1];
    }
    if (merges) {
      extents[axes - 1] *= shape[axis];
      continue;
    }
    if (extents[axes - 1] > 1) ++axes;
    extents[axes - 1] = shape[axis];
    for (size_t i = 0; i < tensors.size(); ++i) strides[axes - 1][i] = tensors[i].strides[axis];
  }
  // Unused columns repeat the first, so that no check need know how many there are.
  for (auto& row : strides) std::fill(row + tensors.size(), row + most_tensors, row[0]);
  row_packs = divide_up(extents[0], pack_size);
  packs = tensors[0].elements() / extents[0] * row_packs;
}

bool Space::has_regular_packs() const {
  for (int axis = 0; axis < axes; ++axis) {
    for (const int64_t stride : strides[axis]) {
      if (axis == 0 ? stride != 1 : stride % pack_size != 0) return false;
    }
  }
  return extents[0] % pack_size == 0;
}

Rows Rows::whole(const Tensor& tensor) {
  const int64_t length = tensor.shape.back();
  return {tensor.elements() / length, length, 1, length, team_size_for(length)};
}

Rows Rows::segmented(int64_t count, int64_t length) {
  const int64_t step = block_size * thread_loads * pack_size;
  const int64_t segment =
      divide_up(divide_up(length, divide_up(enough_blocks, count)), step) * step;
  return {count, length, divide_up(length, segment), segment, team_size_for(length)};
}

// Four blocks on each SM of an H100 keep its memory busy, and more would only write more sums.
RowBlocks::RowBlocks(const Rows& rows, int sums)
    : teams(rows.team_size > warp_size ? 1 : 4 * warp_size / rows.team_size),
      block_rows(teams * std::min<int64_t>(divide_up(rows.count, teams * enough_blocks / 2),
                                           sums > 0 ? 64 : 1)),
      blocks(divide_up(rows.count, block_rows)),
      width(sums * rows.length) {}

Columns Columns::grouped(int64_t outer, int64_t n, int64_t inner) {
  return columns_in(enough_blocks, outer, n, inner);
}

Columns Columns::of_groups() const { return columns_in(1, outer, groups, inner); }

int64_t Columns::group_sums_bytes() const {
  return groups == 1 ? 0 : outer * groups * inner * size_of(DType::f32);
}

}  // namespace ppl::cuda
