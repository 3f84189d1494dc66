#pragma once

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

#include "kernels/cuda/check.h"
#include "kernels/cuda/loading.h"

namespace ppl::cuda {

// Grids and blocks have one axis.
struct Grid {
  int64_t blocks;
  int threads;           // Of each block: whole warps.
  int shared_bytes = 0;  // Of each block, beside the arrays that the kernel declares.
};

template <auto kernel>
struct Enlisted {
  static inline const bool done = enlist_kernel(reinterpret_cast<const void*>(kernel));
};

// Over 48 KiB, a kernel needs this before its first launch on the current GPU.
template <auto kernel>
void allow_shared_bytes(int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "reserving shared memory");
}

// The only way that a kernel starts, so load_kernels() knows of them all.
template <auto kernel, class... Arguments>
void launch(Grid grid, cudaStream_t stream, const Arguments&... arguments) {
  static_cast<void>(&Enlisted<kernel>::done);
  if (grid.blocks > std::numeric_limits<int32_t>::max()) {
    throw std::length_error("no GPU runs a grid of " + std::to_string(grid.blocks) + " blocks");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace ppl::cuda
