#pragma once

// Products of small matrices, by one warp. In bf16 they take the tensor cores, and in fp32 FMAs.

#include <type_traits>

#include "kernels/cuda/access.cuh"
#include "kernels/cuda/products/instructions.cuh"
#include "kernels/cuda/products/places.h"

namespace ppl::cuda::products {

inline constexpr unsigned all_lanes = 0xffffffff;

__device__ inline int own_lane() { return static_cast<int>(threadIdx.x % warp_size); }

// Calls f(0) to f(n - 1), unrolled, so that f may index registers.
template <int n, class F>
__device__ void repeat(F f) {
#pragma unroll
  for (int i = 0; i < n; ++i) f(i);
}

// A matrix of 16 rows in fp32, in a warp's registers, laid out as the tensor cores leave it. Four
// neighbouring lanes, a quad, share two rows, and each has two neighbours of every 8 columns.
template <int columns>
struct Fragment {
  static constexpr int size = columns / 2;  // Of a lane's part.

  // Where a lane's element e lies. `half` is 0 in its upper row, and 1 in its lower.
  __device__ static constexpr int half(int e) { return e / 2 % 2; }
  __device__ static int row(int e) { return own_lane() / 4 + half(e) * 8; }
  __device__ static int column(int e) { return own_lane() % 4 * 2 + (e / 4 * 8 + e % 2); }

  __device__ float& operator[](int e) { return items[e / 4][e % 4]; }
  __device__ float operator[](int e) const { return items[e / 4][e % 4]; }

  float items[columns / 8][4] = {};
};

// f over a quad's values, with the same bits in each lane.
template <class F>
__device__ float over_quad(F f, float x) {
  x = f(x, __shfl_xor_sync(all_lanes, x, 1));
  return f(x, __shfl_xor_sync(all_lanes, x, 2));
}

// Rows of `width` elements in shared memory: Bf16 or float. They move in units of 16 bytes, whose
// order differs from row to row, so that a column of 8 units lies in different banks.
template <class T, int width>
struct Tile {
  static constexpr int unit = vector_bytes / sizeof(T);
  using Unit = std::conditional_t<std::is_same_v<T, float>, Pack<unit>, Bf16Pack<unit>>;

  __device__ T* at(int row, int column) const {
    constexpr int shuffled = 8 * unit - 1;
    return elements + row * width + (column & ~shuffled) + ((column & shuffled) ^ (row & 7) * unit);
  }

  // The part from a multiple of 8 rows, and of 8 units, on.
  __device__ Tile from(int row, int column = 0) const { return {elements + row * width + column}; }

  template <int n>
  __device__ Pack<n> floats(int row, int column) const {
    return *reinterpret_cast<const Pack<n>*>(at(row, column));
  }

  __device__ void set(int row, int column, const Pack<unit>& x) const {
    if constexpr (std::is_same_v<T, float>) {
      *reinterpret_cast<Unit*>(at(row, column)) = x;
    } else {
      *reinterpret_cast<Unit*>(at(row, column)) = Unit::rounded(x);
    }
  }

  // Of tiles that hold `filled` columns and then zeros, the products read only so many. The tensor
  // cores take all, since a branch between them would cost more.
  __device__ static int columns_read(int filled) {
    return std::is_same_v<T, float> ? std::min(width, (filled + 7) / 8 * 8) : width;
  }

  T* elements;
};

// c += a [16, width] times the transpose of b [n, width]
template <int n, int width>
__device__ void add_dots(Fragment<n>& c, Tile<Bf16, width> a, Tile<Bf16, width> b, int /*filled*/) {
  const int lane = own_lane();
  repeat<width / 16>([&](int k) {
    uint32_t left[4];
    ptx::load_matrices(left, a.at(lane & 15, 16 * k | (lane & 16) / 2));
    repeat<n / 16>([&](int j) {
      uint32_t right[4];
      ptx::load_matrices(right,
                         b.from(16 * j).at((lane & 7) | (lane & 16) / 2, 16 * k | (lane & 8)));
      ptx::multiply_add(c.items[2 * j], left, right[0], right[1]);
      ptx::multiply_add(c.items[2 * j + 1], left, right[2], right[3]);
    });
  });
}

template <int n, int width>
__device__ void add_dots(Fragment<n>& c, Tile<float, width> a, Tile<float, width> b, int filled) {
  const auto add_term = [](float sum, float x, float y) { return fmaf(x, y, sum); };
#pragma unroll 1
  for (int k = 0; k < a.columns_read(filled); k += 4) {
    repeat<Fragment<n>::size>([&](int e) {
      c[e] = fold(add_term, c[e], a.template floats<4>(c.row(e), k),
                  b.template floats<4>(c.column(e), k));
    });
  }
}

// c += a [16, k], rounded to bf16, times the first n columns of b [k, width]
template <int n, int k, int width>
__device__ void add_product(Fragment<n>& c, const Fragment<k>& a, Tile<Bf16, width> b,
                            int /*filled*/) {
  const int lane = own_lane();
  repeat<k / 16>([&](int i) {
    const auto left = Bf16Pack<8>::rounded(pack_of([&](int e) { return a[8 * i + e]; }));
    repeat<n / 16>([&](int j) {
      uint32_t right[4];
      ptx::load_transposes(right, b.from(16 * i).at(lane & 15, 16 * j | (lane & 16) / 2));
      ptx::multiply_add(c.items[2 * j], left.pairs.items, right[0], right[1]);
      ptx::multiply_add(c.items[2 * j + 1], left.pairs.items, right[2], right[3]);
    });
  });
}

// Each lane of a quad in turn shows the others its part of `a`.
template <int n, int k, int width>
__device__ void add_product(Fragment<n>& c, const Fragment<k>& a, Tile<float, width> b,
                            int filled) {
#pragma unroll 1
  for (int owner = 0; owner < 4; ++owner) {
    const int lane = own_lane() / 4 * 4 + owner;
    const auto left = pack_of<k / 2>([&](int e) { return __shfl_sync(all_lanes, a[e], lane); });
    repeat<n / 8>([&](int j) {
      if (8 * j >= filled) return;
      repeat<k / 2>([&](int e) {
        const auto right = b.template floats<2>(2 * owner + (e / 4 * 8 + e % 2), c.column(4 * j));
        float* sums = &c.items[j][2 * a.half(e)];
        repeat<2>([&](int i) { sums[i] = fmaf(left[e], right[i], sums[i]); });
      });
    });
  }
}

}  // namespace ppl::cuda::products
