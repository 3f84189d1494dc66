// Holds up a real GPU's streams at random, so that a missing wait changes the bits. The linker
// sends ppl's copies and waits through here.

#include <cuda_runtime_api.h>

#include <chrono>
#include <random>
#include <thread>

namespace {

// One call in four stops its stream for longer than a tiny model's job takes.
cudaError_t delay(cudaStream_t stream) {
  thread_local std::minstd_rand random(std::random_device{}());
  if (random() % 4 != 0) return cudaSuccess;
  const auto sleep = [](void* /*data*/) {
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  };
  return cudaLaunchHostFunc(stream, sleep, nullptr);
}

}  // namespace

decltype(cudaMemcpyAsync) real_copy asm("__real_cudaMemcpyAsync");
decltype(cudaMemcpyAsync) wrap_copy asm("__wrap_cudaMemcpyAsync");
decltype(cudaStreamWaitEvent) real_wait asm("__real_cudaStreamWaitEvent");
decltype(cudaStreamWaitEvent) wrap_wait asm("__wrap_cudaStreamWaitEvent");

cudaError_t wrap_copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                      cudaStream_t stream) {
  const cudaError_t status = delay(stream);
  return status == cudaSuccess ? real_copy(to, from, bytes, kind, stream) : status;
}

cudaError_t wrap_wait(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  const cudaError_t status = real_wait(stream, event, flags);
  return status == cudaSuccess ? delay(stream) : status;
}
