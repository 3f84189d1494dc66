#pragma once

// Kernels that reduce along rows. One that makes several passes finds its row in the cache again.

#include <algorithm>
#include <utility>

#include "kernels/cuda/access.cuh"

namespace ppl::cuda {

inline Grid grid_for(const Rows& rows) {
  if (rows.team_size > warp_size) return {rows.teams(), rows.team_size};
  const int64_t warps = divide_up(rows.teams() * rows.team_size, warp_size);
  const int64_t block_warps = std::min<int64_t>(warps, 4);
  return {divide_up(warps, block_warps), static_cast<int>(block_warps * warp_size)};
}

// The threads that share this one's row, or segment. Those that the grid has to spare get an empty
// one, since all must take part in each reduction.
class Team {
 public:
  __device__ explicit Team(const Rows& rows) : Team(rows, index_in_grid(rows)) {}

  __device__ Team(const Rows& rows, int64_t index)
      : size_(rows.team_size), rank_(static_cast<int>(threadIdx.x) & (size_ - 1)), index_(index) {
    const int64_t row = rows.segments == 1 ? index_ : index_ / rows.segments;
    if (row >= rows.count) return;
    const int64_t start = (index_ - row * rows.segments) * rows.segment_length;
    begin_ = row * rows.length + start;
    end_ = begin_ + std::min(rows.segment_length, rows.length - start);
  }

  __device__ int64_t index() const { return index_; }
  __device__ int64_t begin() const { return begin_; }
  __device__ bool is_spare() const { return begin_ == end_; }
  __device__ bool is_leader() const { return rank_ == 0 && !is_spare(); }

  // Calls use(offset, a pack of each tensor) for this thread's share of the row.
  //
  // Packs begin at multiples of their size from the start of the tensor, not of the row, so they
  // stay aligned when rows have an odd length. What is left at either end comes in packs of one.
  template <class Use, class P, class... Ps>
  __device__ void walk(Use use, P first, Ps... rest) const {
    const int64_t body = std::min((begin_ + pack_size - 1) & -pack_size, end_);
    const int64_t tail = std::max(end_ & -pack_size, body);
    const int stride = size_ * pack_size;
#pragma unroll 1
    for (int64_t i = body + rank_ * pack_size; i < tail; i += stride * P::loads_in_flight) {
      const auto use_all = [&](const auto&... loaded) {
#pragma unroll
        for (int j = 0; j < P::loads_in_flight; ++j) {
          if (i + j * stride < tail) use(i + j * stride, loaded.items[j]...);
        }
      };
      use_all(load_ahead(first, i, stride, tail), load_ahead(rest, i, stride, tail)...);
    }
    const int before = static_cast<int>(body - begin_);
#pragma unroll 1
    for (int edge = rank_; edge < before + static_cast<int>(end_ - tail); edge += size_) {
      const int64_t i = edge < before ? begin_ + edge : tail + (edge - before);
      use(i, first.template load<1>(i), rest.template load<1>(i)...);
    }
  }

  // Every thread gets the same bits.
  template <class T>
  __device__ T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }

  __device__ float max(float value) const {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

  __device__ uint64_t max(uint64_t value) const {
    return reduce(value, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
  }

 private:
  __device__ static int64_t index_in_grid(const Rows& rows) {
    return thread_index() >> (__ffs(rows.team_size) - 1);
  }

  template <class P>
  __device__ static auto load_ahead(P x, int64_t i, int stride, int64_t end) {
    Vector<decltype(x.load(i)), P::loads_in_flight> loaded{};
#pragma unroll
    for (int j = 0; j < P::loads_in_flight; ++j) {
      if (i + j * stride < end) loaded.items[j] = x.load(i + j * stride);
    }
    return loaded;
  }

  template <class T, class Join>
  __device__ T reduce(T value, Join join) const {
#pragma unroll
    for (int flip = 1; flip < warp_size; flip *= 2) {
      if (flip < size_) value = join(value, __shfl_xor_sync(0xffffffff, value, flip));
    }
    if (size_ <= warp_size) return value;

    __shared__ T of_warp[block_size / warp_size];
    if (rank_ % warp_size == 0) of_warp[rank_ / warp_size] = value;
    __syncthreads();
    value = of_warp[0];
#pragma unroll 1
    for (int warp = 1; warp < size_ / warp_size; ++warp) value = join(value, of_warp[warp]);
    __syncthreads();  // The next reduction writes there again.
    return value;
  }

  int size_;
  int rank_;
  int64_t index_;
  int64_t begin_ = 0;
  int64_t end_ = 0;
};

// The pack of `tensor` at `offset` that has as many elements as `like`.
template <class P, class X>
__device__ auto load_like(const X& /*like*/, P tensor, int64_t offset) {
  return tensor.template load<X::size>(offset);
}

template <class X>
__device__ float sum_of(const X& xs) {
  return fold([](float sum, float x) { return sum + x; }, 0, xs);
}

template <class X, class Y>
__device__ float dot(const X& xs, const Y& ys) {
  return fold([](float sum, float x, float y) { return fmaf(x, y, sum); }, 0, xs, ys);
}

}  // namespace ppl::cuda
