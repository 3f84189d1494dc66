#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <deque>

#include "kernels/cuda/cuda.h"
#include "runtime/devices/cuda/caller.h"
#include "runtime/devices/cuda/profile.h"
#include "runtime/devices/device.h"

namespace ppl::cuda {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Caller& caller, unsigned flags = cudaEventDisableTiming);
  ~CudaEvent() override;

  cudaEvent_t handle() const { return handle_; }
  bool reached() const override;

 private:
  const Caller& caller_;
  cudaEvent_t handle_ = nullptr;
};

// The GPU stamps each mark's event. Mark 0 ties its clock to the host's: an idle stream passes it
// within microseconds of the call.
class CudaStopwatch final : public Stopwatch {
 public:
  CudaStopwatch(const Caller& caller, size_t marks);

  void set(size_t mark, Stream& stream);
  double seconds(size_t mark) const override;

 private:
  const Caller& caller_;
  std::deque<CudaEvent> events_;
  std::chrono::steady_clock::time_point origin_;
};

struct CudaRoutine final : ppl::Routine {
  cuda::Routine enqueue;
  Profile::Row* row = nullptr;
};

// It never waits for stream 0, and is drained before it is destroyed.
class CudaStream final : public Stream {
 public:
  CudaStream(Caller& caller, Purpose purpose, Profile* profile);  // The profile may be null.
  ~CudaStream() override;

  cudaStream_t handle() const { return handle_; }

  void launch(const ppl::Routine& routine, std::span<std::byte* const> operands,
              std::byte* workspace, const LaunchContext& context) override;
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override;
  void clear(std::byte* to, int64_t bytes) override;
  void sum(std::byte* to, const std::byte* terms, int parts, int64_t count, DType dtype) override;
  void begin(const char* name) override;
  void end() override;
  void record(Event& event) override;
  void mark(Stopwatch& stopwatch, size_t mark) override;
  void wait(const Event& event) override;
  void synchronize() override;

 private:
  Caller& caller_;
  Profile* profile_;
  cudaStream_t handle_ = nullptr;
  int open_ranges_ = 0;
};

}  // namespace ppl::cuda
