#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>

#include "kernels/cuda/check.h"

namespace ppl::cuda {

// Whether an environment variable is 1. Throws RunError unless it is that, 0 or empty.
bool is_switched_on(const char* variable, bool if_empty = false);

// Makes one rank's calls to CUDA, from any thread: each runs with the rank's GPU current, and a
// failure becomes a RunError that says where.
class Caller {
 public:
  explicit Caller(int ordinal);

  int ordinal() const { return ordinal_; }

  // PPL_CUDA_DEBUG=1: the host waits after each job, so a fault belongs to the job that it is in.
  bool debugging() const { return debugging_; }
  void set_job(std::string_view name);

  // `calls` reports a failure as a std::runtime_error.
  template <typename Calls>
  auto run(const Calls& calls) const {
    try {
      check(cudaSetDevice(ordinal_), "cudaSetDevice");
      return calls();
    } catch (const std::runtime_error& error) {
      fail(error.what());
    }
  }

  // For destructors. A failure is given notice of, unless it is the echo of one that was thrown:
  // after a kernel's fault, every call fails.
  template <typename Calls>
  void release(const Calls& calls) const noexcept {
    const bool echo = failed_;
    try {
      run(calls);
    } catch (const std::exception& error) {
      if (!echo) warn(error.what());
    }
  }

 private:
  [[noreturn]] void fail(const char* cause) const;
  static void warn(const char* message);

  int ordinal_;
  bool debugging_;
  mutable std::atomic<bool> failed_ = false;
  mutable std::mutex mutex_;
  std::string job_;
};

}  // namespace ppl::cuda
