#include "runtime/devices/cuda/device.h"

#include <algorithm>

#include "kernels/cuda/capture.h"
#include "kernels/cuda/check.h"
#include "kernels/cuda/loading.h"
#include "kernels/notices.h"
#include "runtime/devices/cuda/gpus.h"
#include "runtime/devices/cuda/stream.h"
#include "support/error.h"

namespace ppl::cuda {
namespace {

class CudaArena final : public Arena {
 public:
  using Free = cudaError_t (*)(void*);

  CudaArena(const Caller& caller, void* base, Free free)
      : caller_(caller), base_(base), free_(free) {}

  ~CudaArena() override {
    caller_.release([&] { check(free_(base_), "freeing an arena"); });
  }

  std::byte* base() const override { return static_cast<std::byte*>(base_); }

 private:
  const Caller& caller_;
  void* base_;
  Free free_;
};

void* take_gpu_memory(int64_t bytes) {
  void* base = nullptr;
  const cudaError_t status = cudaMalloc(&base, bytes);
  if (status == cudaErrorMemoryAllocation) {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    throw RunError("can't take an arena of {} bytes: {} of {} are free", bytes, free, total);
  }
  check(status, "cudaMalloc");
  return base;
}

void* take_pinned_memory(int64_t bytes) {
  void* base = nullptr;
  const cudaError_t status = cudaHostAlloc(&base, bytes, cudaHostAllocPortable);
  if (status == cudaErrorMemoryAllocation) throw RunError("can't pin {} bytes of the host", bytes);
  check(status, "cudaHostAlloc");
  return base;
}

}  // namespace

CudaDevice::CudaDevice(int ordinal) : caller_(ordinal) {
  if (is_switched_on("PPL_CUDA_PROFILE")) profile_ = std::make_unique<Profile>(caller_);
  // A profile needs events around each kernel.
  captures_ = is_switched_on("PPL_CUDA_GRAPHS", true) && !profile_;
  caller_.run([&] {
    // By default a wait spins, and NCCL's proxy thread may have no other core to run on.
    check(cudaSetDeviceFlags(cudaDeviceScheduleYield), "cudaSetDeviceFlags");
    load_kernels();
    context_.emplace();
  });
}

CudaDevice::~CudaDevice() {
  if (profile_) caller_.release([&] { give_notice(profile_->table()); });
  caller_.release([&] { context_.reset(); });
}

std::unique_ptr<Arena> CudaDevice::allocate(int64_t bytes) {
  void* base = caller_.run([&] { return take_gpu_memory(bytes); });
  auto arena = std::make_unique<CudaArena>(caller_, base, cudaFree);
  CudaStream stream(caller_, Purpose::compute, nullptr);
  stream.clear(arena->base(), bytes);
  stream.synchronize();
  return arena;
}

std::unique_ptr<Arena> CudaDevice::allocate_host(int64_t bytes) {
  void* base = caller_.run([&] { return take_pinned_memory(bytes); });
  auto arena = std::make_unique<CudaArena>(caller_, base, cudaFreeHost);
  std::fill_n(arena->base(), bytes, std::byte{});
  return arena;
}

std::unique_ptr<ppl::Routine> CudaDevice::prepare(const Kernel& kernel,
                                                  std::span<const int> alignments) {
  auto routine = std::make_unique<CudaRoutine>();
  routine->enqueue = caller_.run([&] { return context_->prepare(kernel, alignments); });
  if (profile_) routine->row = &profile_->row_of(kernel);
  return routine;
}

std::unique_ptr<ppl::Routine> CudaDevice::capture(Stream& stream,
                                                  const std::function<void()>& launches) {
  if (!captures_) return nullptr;
  auto routine = std::make_unique<CudaRoutine>();
  caller_.run([&] {
    try {
      routine->enqueue = cuda::capture(static_cast<CudaStream&>(stream).handle(), launches);
    } catch (const std::runtime_error& error) {
      static_cast<void>(cudaGetLastError());  // Or the check of the next launch would find it.
      captures_ = false;
      give_notice(
          fmt::format("note: GPU {} launches kernels one by one, which is slower, since {}\n",
                      caller_.ordinal(), error.what()));
    }
  });
  return captures_ ? std::move(routine) : nullptr;
}

std::unique_ptr<Stream> CudaDevice::make_stream(Purpose purpose) {
  return std::make_unique<CudaStream>(caller_, purpose, profile_.get());
}

std::unique_ptr<Event> CudaDevice::make_event() { return std::make_unique<CudaEvent>(caller_); }

std::unique_ptr<Stopwatch> CudaDevice::make_stopwatch(size_t marks) {
  return std::make_unique<CudaStopwatch>(caller_, marks);
}

}  // namespace ppl::cuda

std::unique_ptr<ppl::Device> ppl::make_cuda_device(int ordinal) {
  return std::make_unique<cuda::CudaDevice>(ordinal);
}
