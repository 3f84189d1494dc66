#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "kernels/kernel.h"

namespace ppl::cuda {

// What one launch of a kernel works on. All pointers are the device's.
struct Launch {
  std::span<std::byte* const> operands;
  std::byte* workspace;  // workspace_bytes() of scratch, aligned to 256 bytes.
  cudaStream_t stream;
  LaunchContext context;
};

// A kernel that is ready to launch. It only enqueues, and neither allocates nor waits.
using Routine = std::function<void(const Launch&)>;

// The libraries' handles, and the algorithms chosen with them, for one rank on the current GPU.
// One host thread uses it, and it outlives its routines.
class Context {
 public:
  Context();
  ~Context();

  // Does all that is slow or allocates, once. Each operand's address will be a multiple of its
  // entry in `alignments`: a power of two, from its element's size up to 256.
  Routine prepare(const Kernel& kernel, std::span<const int> alignments);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ppl::cuda
