#pragma once

// What nvcc adds to C++, as far as ppl's kernels use it. It is included ahead of each .cu file.

#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "kernels/cuda/partition.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/instructions.h"

#undef __global__
#undef __device__
#undef __host__
#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __global__
#define __device__
#define __host__
#define __shared__ static thread_local
#define __launch_bounds__(...)
#define __grid_constant__

inline void __syncthreads(int line = __builtin_LINE()) { ppl::emulator::meet_block(line); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
  ppl::emulator::Offer offer{};
  std::memcpy(offer.data(), &value, sizeof value);
  std::memcpy(&value, ppl::emulator::meet_warp(offer, mask, line)[lane & 31].data(), sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ flip, line);
}

inline int __ffs(int x) { return __builtin_ffs(x); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }

// Newer C libraries declare a function of this name.
#define rsqrtf(x) (1 / sqrtf(x))

inline void sincospi(double x, double* sine, double* cosine) {
  *sine = std::sin(x * std::numbers::pi);
  *cosine = std::cos(x * std::numbers::pi);
}

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute,
                                 int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorNotSupported;
  return ppl::emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), value);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "too many bytes of parameters");
  const unsigned blocks = config->gridDim.x;
  const unsigned threads = config->blockDim.x;
  // Kernels declare block_size as their launch bound.
  if (blocks == 0 || threads == 0 || threads > ppl::cuda::block_size || threads % 32 != 0) {
    return cudaErrorInvalidConfiguration;
  }
  const size_t shared_bytes = config->dynamicSmemBytes;
  if (shared_bytes > 0 &&
      shared_bytes > ppl::emulator::allowed_shared_bytes(reinterpret_cast<const void*>(kernel))) {
    return cudaErrorInvalidValue;
  }
  ppl::emulator::submit(config->stream, [=] {
    ppl::emulator::run_grid(
        blocks, threads, [&] { kernel(arguments...); }, shared_bytes);
  });
  return cudaSuccess;
}
