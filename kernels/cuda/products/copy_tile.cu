#include "kernels/cuda/products/copy_tile.h"

#include "kernels/cuda/access.cuh"

namespace ppl::cuda::products {
namespace {

// One side is never aligned, so nothing moves as a vector. Instead a warp takes a stretch of a
// line, and its lanes take turns along it, which keeps each access of the warp contiguous.
constexpr int stretch = warp_size * pack_size;

struct Lines {
  int count;
  int length;
  int stretches;  // Of each line.
  int64_t to_stride;
  int64_t from_stride;
  bool accumulate;
};

// bf16 is held as its bits.
template <class To, class From>
__global__ void __launch_bounds__(block_size) copy_lines(Lines lines, To* to, const From* from) {
  const auto warp = static_cast<int>(thread_index() / warp_size);
  const int line = warp / lines.stretches;
  if (line >= lines.count) return;
  const int first = warp % lines.stretches * stretch + static_cast<int>(threadIdx.x % warp_size);
  const int left = lines.length - first;
  from += line * lines.from_stride + first;
  to += line * lines.to_stride + first;

  using Value = std::conditional_t<std::is_same_v<To, float>, float, From>;
  Value values[pack_size]{};
#pragma unroll
  for (int k = 0; k < pack_size; ++k) {
    if (k * warp_size >= left) continue;
    if constexpr (std::is_same_v<Value, From>) {
      values[k] = from[k * warp_size];
    } else {
      values[k] = from_bf16(from[k * warp_size]);
    }
    if constexpr (std::is_same_v<To, float>) {
      if (lines.accumulate) values[k] += to[k * warp_size];
    }
  }
#pragma unroll
  for (int k = 0; k < pack_size; ++k) {
    if (k * warp_size >= left) continue;
    if constexpr (std::is_same_v<To, Value>) {
      to[k * warp_size] = values[k];
    } else {
      to[k * warp_size] = to_bf16(values[k]);
    }
  }
}

template <class To, class From>
Routine copy_as(const Lines& lines, Place to, Place from) {
  return [=](const Launch& call) {
    launch<copy_lines<To, From>>(grid_for(int64_t{lines.count} * lines.stretches * warp_size),
                                 call.stream, lines, reinterpret_cast<To*>(address(to, call)),
                                 reinterpret_cast<const From*>(address(from, call)));
  };
}

}  // namespace

Routine copy_tile(const Matrix& to, const Matrix& from, int64_t rows, int64_t columns,
                  bool accumulate) {
  const int64_t length = to.by_columns ? rows : columns;
  const Lines lines{.count = static_cast<int>(to.by_columns ? columns : rows),
                    .length = static_cast<int>(length),
                    .stretches = static_cast<int>(divide_up(length, stretch)),
                    .to_stride = to.line_stride,
                    .from_stride = from.line_stride,
                    .accumulate = accumulate};
  if (to.dtype == DType::f32) {
    return from.dtype == DType::f32 ? copy_as<float, float>(lines, to.place, from.place)
                                    : copy_as<float, uint16_t>(lines, to.place, from.place);
  }
  if (from.dtype == DType::f32) return copy_as<uint16_t, float>(lines, to.place, from.place);
  return copy_as<uint16_t, uint16_t>(lines, to.place, from.place);
}

}  // namespace ppl::cuda::products
