#include "kernels/cuda/capture.h"

#include <memory>

#include "kernels/cuda/check.h"

namespace ppl::cuda {

Routine capture(cudaStream_t stream, const std::function<void()>& launches) {
  // The global mode would forbid the other ranks' threads to allocate meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  cudaGraph_t graph = nullptr;
  try {
    launches();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");

  cudaGraphExec_t made = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&made, graph, 0);
  cudaGraphDestroy(graph);
  check(status, "cudaGraphInstantiate");
  const std::shared_ptr<CUgraphExec_st> executable(made, cudaGraphExecDestroy);
  // Or its first launch would take the GPU's memory for it, in the middle of a step.
  check(cudaGraphUpload(made, stream), "cudaGraphUpload");
  return [executable](const Launch& launch) {
    check(cudaGraphLaunch(executable.get(), launch.stream), "cudaGraphLaunch");
  };
}

}  // namespace ppl::cuda
