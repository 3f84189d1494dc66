#include "runtime/devices/cuda/stream.h"

#include <nvtx3/nvToolsExt.h>

#include "kernels/cuda/check.h"
#include "kernels/cuda/routines.h"

namespace ppl::cuda {

CudaEvent::CudaEvent(const Caller& caller, unsigned flags) : caller_(caller) {
  caller_.run([&] { check(cudaEventCreateWithFlags(&handle_, flags), "cudaEventCreate"); });
}

CudaEvent::~CudaEvent() {
  caller_.release([&] { check(cudaEventDestroy(handle_), "cudaEventDestroy"); });
}

bool CudaEvent::reached() const {
  return caller_.run([&] {
    const cudaError_t status = cudaEventQuery(handle_);
    if (status != cudaErrorNotReady) check(status, "cudaEventQuery");
    return status == cudaSuccess;
  });
}

CudaStopwatch::CudaStopwatch(const Caller& caller, size_t marks) : caller_(caller) {
  while (events_.size() < marks) events_.emplace_back(caller, cudaEventDefault);
}

// The host's clock is read first, so a step may seem early, but never to run into the next.
void CudaStopwatch::set(size_t mark, Stream& stream) {
  if (mark == 0) origin_ = std::chrono::steady_clock::now();
  stream.record(events_.at(mark));
}

double CudaStopwatch::seconds(size_t mark) const {
  float milliseconds = 0;
  caller_.run([&] {
    check(cudaEventElapsedTime(&milliseconds, events_[0].handle(), events_[mark].handle()),
          "cudaEventElapsedTime");
  });
  return std::chrono::duration<double>(origin_.time_since_epoch()).count() + milliseconds / 1e3;
}

CudaStream::CudaStream(Caller& caller, Purpose purpose, Profile* profile)
    : caller_(caller), profile_(profile) {
  caller_.run([&] {
    int least = 0;
    int greatest = 0;
    check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
    // A peer waits for a transfer, so its few blocks go ahead of a product's thousands.
    const int priority = purpose == Purpose::communication ? greatest : least;
    check(cudaStreamCreateWithPriority(&handle_, cudaStreamNonBlocking, priority),
          "cudaStreamCreate");
  });
}

CudaStream::~CudaStream() {
  caller_.release([&] { check(cudaStreamSynchronize(handle_), "cudaStreamSynchronize"); });
  caller_.release([&] { check(cudaStreamDestroy(handle_), "cudaStreamDestroy"); });
}

void CudaStream::launch(const ppl::Routine& routine, std::span<std::byte* const> operands,
                        std::byte* workspace, const LaunchContext& context) {
  const auto& own = static_cast<const CudaRoutine&>(routine);
  caller_.run([&] {
    if (profile_) profile_->start(handle_, *own.row, context.step);
    own.enqueue({operands, workspace, handle_, context});
    if (profile_) profile_->stop(handle_);
  });
}

// Addresses are unified, so CUDA tells the host and the GPUs apart by itself.
void CudaStream::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  caller_.run([&] {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle_), "cudaMemcpyAsync");
  });
}

void CudaStream::clear(std::byte* to, int64_t bytes) {
  caller_.run([&] { check(cudaMemsetAsync(to, 0, bytes, handle_), "cudaMemsetAsync"); });
}

void CudaStream::sum(std::byte* to, const std::byte* terms, int parts, int64_t count, DType dtype) {
  caller_.run([&] { sum_parts(handle_, to, terms, parts, count, dtype); });
}

void CudaStream::begin(const char* name) {
  nvtxRangePushA(name);
  if (open_ranges_++ > 0) return;  // Only the outermost is a job.
  if (profile_) profile_->set_job(name);
  if (caller_.debugging()) caller_.set_job(name);
}

void CudaStream::end() {
  nvtxRangePop();
  if (--open_ranges_ > 0 || !caller_.debugging()) return;
  synchronize();
  caller_.set_job({});
}

void CudaStream::record(Event& event) {
  caller_.run([&] {
    check(cudaEventRecord(static_cast<CudaEvent&>(event).handle(), handle_), "cudaEventRecord");
  });
}

void CudaStream::mark(Stopwatch& stopwatch, size_t mark) {
  static_cast<CudaStopwatch&>(stopwatch).set(mark, *this);
}

void CudaStream::wait(const Event& event) {
  caller_.run([&] {
    check(cudaStreamWaitEvent(handle_, static_cast<const CudaEvent&>(event).handle()),
          "cudaStreamWaitEvent");
  });
}

void CudaStream::synchronize() {
  caller_.run([&] {
    check(cudaStreamSynchronize(handle_), "cudaStreamSynchronize");
    if (profile_) profile_->collect(handle_);
  });
}

}  // namespace ppl::cuda
