#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/kernel.h"
#include "runtime/devices/cuda/caller.h"

namespace ppl::cuda {

// The GPU's time for one rank's kernels, from a pair of events around each launch. The first step
// is left out. One thread uses it at a time, with the GPU current.
class Profile {
 public:
  // All launches of one kernel with one set of shapes, or in one kind of job.
  struct Row {
    double flops = 0;  // Of one launch.
    int64_t bytes = 0;
    int64_t launches = 0;
    double seconds = 0;
  };

  explicit Profile(const Caller& caller) : caller_(caller) {}
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  Row& row_of(const Kernel& kernel);
  void set_job(std::string_view name);

  // They go around a launch.
  void start(cudaStream_t stream, Row& row, int64_t step);
  void stop(cudaStream_t stream);

  // Reads the events of the launches on a stream that the host has just waited for.
  void collect(cudaStream_t drained);

  // Empty if there was no second step.
  std::string table() const;

 private:
  using Rows = std::map<std::string, Row, std::less<>>;

  struct Timer {
    cudaStream_t stream = nullptr;
    cudaEvent_t start = nullptr;
    cudaEvent_t stop = nullptr;
    Row* kernel = nullptr;
    Row* job = nullptr;
    int64_t step = 0;
  };

  std::string list(std::string_view heading, const Rows& rows) const;

  const Caller& caller_;
  Rows kernels_;
  Rows jobs_;
  Row* job_ = nullptr;
  std::vector<Timer> timers_;  // The first step makes as many as a step needs.
  size_t running_ = 0;
  int64_t steps_ = 0;
  size_t used_bytes_ = 0;
};

}  // namespace ppl::cuda
