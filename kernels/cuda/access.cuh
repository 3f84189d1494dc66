#pragma once

// How kernels read and write floating tensors: a pack of neighbours at a time, widened to fp32.
//
// A kernel is a template over its pointer type. Floats takes any operand, and PackedBf16 takes the
// usual ones faster. Shapes alone decide which thread gets which pack, so the type, like the
// address, changes the instructions that move a value and never the arithmetic.

#include <cuda_bf16.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/partition.h"
#include "kernels/cuda/routines.h"

namespace ppl::cuda {

// Copying one takes a single instruction for each 16 bytes.
template <class T, int n>
struct alignas(n * sizeof(T) < 16 ? n * sizeof(T) : 16) Vector {
  static constexpr int size = n;
  T items[n];

  __device__ T operator[](int k) const { return items[k]; }
};

template <int n = pack_size>
using Pack = Vector<float, n>;

// The pack of f(0), f(1)...
template <int n = pack_size, class F>
__device__ Pack<n> pack_of(F f) {
  Pack<n> pack;
#pragma unroll
  for (int k = 0; k < n; ++k) pack.items[k] = f(k);
  return pack;
}

// The pack of f(x[k], rest[k]...).
template <class F, class X, class... Rest>
__device__ Pack<X::size> each(F f, const X& x, const Rest&... rest) {
  return pack_of<X::size>([&](int k) { return f(x[k], rest[k]...); });
}

template <class X, class Y>
__device__ Pack<X::size> plus(const X& xs, const Y& ys) {
  return each([](float x, float y) { return x + y; }, xs, ys);
}

// f(... f(f(start, x[0], rest[0]...), x[1], rest[1]...) ...)
template <class F, class X, class... Rest>
__device__ float fold(F f, float start, const X& x, const Rest&... rest) {
#pragma unroll
  for (int k = 0; k < X::size; ++k) start = f(start, x[k], rest[k]...);
  return start;
}

__device__ inline uint16_t to_bf16(float x) { return __nv_bfloat16_raw(__float2bfloat16_rn(x)).x; }
__device__ inline float from_bf16(uint16_t bits) { return __uint_as_float(uint32_t{bits} << 16); }

// Widens an element only when it is read. So a thread may ask for several packs before it waits for
// the first, and holds each in half the registers.
template <int n>
struct Bf16Pack {
  static constexpr int size = n;
  Vector<uint32_t, n / 2> pairs;

  __device__ static Bf16Pack rounded(const Pack<n>& x) {
    Bf16Pack pack;
#pragma unroll
    for (int k = 0; k < n / 2; ++k) {
      const __nv_bfloat162_raw pair = __floats2bfloat162_rn(x[2 * k], x[2 * k + 1]);
      memcpy(&pack.pairs.items[k], &pair, sizeof pair);
    }
    return pack;
  }

  __device__ float operator[](int k) const {
    return __uint_as_float(k % 2 == 0 ? pairs[k / 2] << 16 : pairs[k / 2] & 0xffff0000);
  }
};

static_assert(dtype_traits.size() == 3, "Floats takes any dtype but bf16 for 32 bits");

// Elements of either dtype, at any address. A whole pack that is aligned moves as a vector, and any
// other element by element. int32 passes through unchanged, as fp32 does.
struct Floats {
  static constexpr int loads_in_flight = 1;  // How many packs a loop asks for at once.

  std::byte* address = nullptr;
  DType dtype = DType::f32;

  __device__ float get(int64_t i) const {
    return dtype == DType::bf16 ? from_bf16(*at<uint16_t>(i)) : *at<float>(i);
  }

  __device__ void set(int64_t i, float x) const {
    if (dtype == DType::bf16) {
      *at<uint16_t>(i) = to_bf16(x);
    } else {
      *at<float>(i) = x;
    }
  }

  // What storing x and loading it again would give.
  __device__ float round(float x) const { return dtype == DType::bf16 ? from_bf16(to_bf16(x)) : x; }

  // `count` elements, `step` apart, and then zeros.
  template <int n = pack_size>
  __device__ Pack<n> load(int64_t i, int count = n, int64_t step = 1) const {
    if constexpr (n > 1) {
      if (count == n && step == 1) {
        if (dtype != DType::bf16) {
          if (const auto* pack = aligned<Pack<n>>(at<float>(i))) return *pack;
        } else if (const auto* pack = aligned<Bf16Pack<n>>(at<uint16_t>(i))) {
          const Bf16Pack<n> narrow = *pack;
          return pack_of<n>([&](int k) { return narrow[k]; });
        }
      }
    }
    return pack_of<n>([&](int k) { return k < count ? get(i + k * step) : 0.F; });
  }

  template <int n>
  __device__ void store(int64_t i, const Pack<n>& x, int count = n, int64_t step = 1) const {
    if constexpr (n > 1) {
      if (count == n && step == 1) {
        if (dtype != DType::bf16) {
          if (auto* pack = aligned<Pack<n>>(at<float>(i))) return void(*pack = x);
        } else if (auto* pack = aligned<Bf16Pack<n>>(at<uint16_t>(i))) {
          return void(*pack = Bf16Pack<n>::rounded(x));
        }
      }
    }
#pragma unroll
    for (int k = 0; k < n; ++k) {
      if (k < count) set(i + k * step, x[k]);
    }
  }

 private:
  template <class T>
  __device__ T* at(int64_t i) const {
    return reinterpret_cast<T*>(address) + i;
  }

  template <class V>
  __device__ static V* aligned(void* element) {
    return reinterpret_cast<uintptr_t>(element) % alignof(V) == 0 ? static_cast<V*>(element)
                                                                  : nullptr;
  }
};

// What Floats must store for an element of `dtype` to get the value.
inline float as_element(float value, DType dtype) {
  return dtype == DType::i32 ? std::bit_cast<float>(static_cast<int32_t>(value)) : value;
}

// Floats with no branches, for bf16 of which every pack is known to be whole, dense and aligned.
class PackedBf16 {
 public:
  static constexpr int loads_in_flight = 4;

  __host__ __device__ PackedBf16(Floats x) : elements_(reinterpret_cast<uint16_t*>(x.address)) {}

  __device__ float get(int64_t i) const { return from_bf16(elements_[i]); }
  __device__ float round(float x) const { return from_bf16(to_bf16(x)); }

  template <int n = pack_size>
  __device__ auto load(int64_t i, int /*count*/ = n, int64_t /*step*/ = 1) const {
    if constexpr (n == 1) {
      return Pack<1>{get(i)};
    } else {
      return *reinterpret_cast<const Bf16Pack<n>*>(elements_ + i);
    }
  }

  template <int n>
  __device__ void store(int64_t i, const Pack<n>& x, int /*count*/ = n,
                        int64_t /*step*/ = 1) const {
    if constexpr (n == 1) {
      elements_[i] = to_bf16(x[0]);
    } else {
      *reinterpret_cast<Bf16Pack<n>*>(elements_ + i) = Bf16Pack<n>::rounded(x);
    }
  }

 private:
  uint16_t* elements_;
};

// What a routine remembers of its operands, to make pointers of a launch's addresses.
class Pointers {
 public:
  Pointers(const Operands& operands, Alignments alignments) : count_(operands.size()) {
    for (size_t i = 0; i < count_; ++i) {
      dtypes_[i] = operands[i].dtype;
      packed_[i] = dtypes_[i] == DType::bf16 && alignments[i] % alignof(Bf16Pack<pack_size>) == 0;
    }
  }

  Floats operator()(const Launch& call, size_t i) const { return {call.operands[i], dtypes_[i]}; }

  // Whether the operand is bf16, and begins where a pack may.
  bool packed(size_t i) const { return packed_[i]; }

  bool all_packed() const {
    for (size_t i = 0; i < count_; ++i) {
      if (!packed_[i]) return false;
    }
    return true;
  }

 private:
  size_t count_;
  std::array<DType, max_operands> dtypes_{};
  std::array<bool, max_operands> packed_{};
};

// An operand whose type the kernel fixes.
template <class T>
T* operand(const Launch& call, size_t i) {
  return reinterpret_cast<T*>(call.operands[i]);
}

// Launches a kernel's instance for PackedBf16 if `packed`, and else that for Floats.
template <auto for_packed, auto for_any, class... Arguments>
void launch_either(bool packed, Grid grid, cudaStream_t stream, const Arguments&... arguments) {
  if (packed) {
    launch<for_packed>(grid, stream, arguments...);
  } else {
    launch<for_any>(grid, stream, arguments...);
  }
}

// A thread for each of `count` items, and a few more. Each finds its own with thread_index().
inline Grid grid_for(int64_t count) { return {divide_up(count, block_size), block_size}; }

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// How many elements the pack that begins at `first` has, in a row of `length`.
template <int n = pack_size>
__device__ int pack_count(int64_t first, int64_t length) {
  return length - first < n ? static_cast<int>(length - first) : n;
}

// `count` runs of `length` elements. A thread takes one pack of one run, which may be past the
// last.
struct Runs {
  int64_t count;
  int64_t length;

  __host__ __device__ int64_t packs() const { return divide_up(length, pack_size); }
  Grid grid() const { return grid_for(count * packs()); }
  __device__ int64_t own_run() const { return thread_index() / packs(); }
  __device__ int64_t own_column() const { return thread_index() % packs() * pack_size; }
};

}  // namespace ppl::cuda
