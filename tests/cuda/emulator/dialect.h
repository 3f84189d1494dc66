#pragma once

// What nvcc adds to C++, as far as ppl's kernels use it. It is included ahead of each .cu file.

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstring>

#include "tests/cuda/emulator/emulator.h"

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
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = ppl::emulator::read_lane(bits, lane, mask, line);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ flip, line);
}

inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "too many bytes of parameters");
  const unsigned blocks = config->gridDim.x;
  const unsigned threads = config->blockDim.x;
  if (blocks == 0 || threads == 0 || threads > 1024 || threads % 32 != 0) {
    return cudaErrorInvalidConfiguration;
  }
  ppl::emulator::submit(config->stream, [=] {
    ppl::emulator::run_grid(blocks, threads, [&] { kernel(arguments...); });
  });
  return cudaSuccess;
}
