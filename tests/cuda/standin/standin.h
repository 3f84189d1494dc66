#pragma once

// A stand-in for NVIDIA's runtime and libraries, for tests on machines without a GPU. This header
// is what a stand-in library builds on. Device memory is the host's, calls only enqueue, and
// streams run late and in hostile orders. Any thread may call anything here.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/tensor.h"

namespace ppl::standin {

// The exit status of a process that broke a rule, raced or deadlocked.
inline constexpr int violation_status = 70;

// Ends the process with "stand-in: " and the message, so that no caller can swallow it.
[[noreturn]] void violation(const std::string& message);

// Bytes of device memory that some work uses.
struct Access {
  const void* address = nullptr;
  int64_t bytes = 0;
  bool written = false;
};

inline Access reads(const void* address, int64_t bytes) { return {address, bytes, false}; }
inline Access writes(const void* address, int64_t bytes) { return {address, bytes, true}; }

// From a strided tensor's first element to its last.
inline int64_t extent_bytes(const Tensor& tensor) {
  int64_t last = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  return (last + 1) * size_of(tensor.dtype);
}

// Puts `run` on a stream, to be called later, perhaps on another thread, and never beside other
// work. It must own what it uses, device memory aside. It is a violation if the stream is not the
// current GPU's, or if an access is outside that GPU's memory or races with other work.
void enqueue(cudaStream_t stream, std::string name, std::vector<Access> accesses,
             std::function<void()> run);

// The calling thread's. It is a violation if the thread has chosen none.
int current_gpu();

// For a call that allocates, frees or loads code. That may wait for running kernels, so it is a
// violation while the calling thread has communication in flight.
void may_wait_for_gpu(const char* call);

}  // namespace ppl::standin
