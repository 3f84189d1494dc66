#pragma once

#include <optional>

#include "kernels/cuda/cuda.h"
#include "runtime/devices/cuda/caller.h"
#include "runtime/devices/cuda/profile.h"
#include "runtime/devices/device.h"

namespace ppl::cuda {

// Ranks on one GPU share its context, and have libraries' handles of their own.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal);
  ~CudaDevice() override;

  const Caller& caller() const { return caller_; }

  std::unique_ptr<Arena> allocate(int64_t bytes) override;
  std::unique_ptr<Arena> allocate_host(int64_t bytes) override;
  std::unique_ptr<ppl::Routine> prepare(const Kernel& kernel,
                                        std::span<const int> alignments) override;
  bool loads_code_lazily() const override { return true; }
  std::unique_ptr<ppl::Routine> capture(Stream& stream,
                                        const std::function<void()>& launches) override;
  std::unique_ptr<Stream> make_stream(Purpose purpose) override;
  std::unique_ptr<Event> make_event() override;
  std::unique_ptr<Stopwatch> make_stopwatch(size_t marks) override;

 private:
  Caller caller_;
  std::optional<Context> context_;    // Made and destroyed with the GPU current.
  std::unique_ptr<Profile> profile_;  // With PPL_CUDA_PROFILE=1.
  bool captures_ = true;
};

}  // namespace ppl::cuda
