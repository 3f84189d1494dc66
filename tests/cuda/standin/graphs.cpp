// CUDA graphs. A graph holds each kernel with the arguments that it had when it was captured.

#include <cuda_runtime_api.h>

#include <utility>

#include "tests/cuda/standin/host.h"
#include "tests/cuda/standin/machine.h"

using namespace ppl::standin;

struct CUgraph_st {
  int gpu = 0;
  std::vector<Node> nodes;
};

struct CUgraphExec_st : CUgraph_st {
  bool uploaded = false;
};

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are NVIDIA's.

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  if (mode != cudaStreamCaptureModeThreadLocal) {
    violation(
        "a capture is global, and stops other ranks' threads, or relaxed, and checks nothing");
  }
  const Machine::Lock machine;
  machine->live_stream(handle, "cudaStreamBeginCapture").capture.emplace();
  Host::current().capturing = true;
  return machine->status(current_gpu());
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Machine::Lock machine;
  auto nodes = std::exchange(machine->stream(handle, "cudaStreamEndCapture").capture, {});
  if (!nodes || !std::exchange(Host::current().capturing, false)) {
    violation("a capture ends that this thread has not begun");
  }
  *graph = nullptr;
  if (settings().fault == Fault::capture) return cudaErrorStreamCaptureInvalidated;
  *graph = new CUgraph_st{current_gpu(), std::move(*nodes)};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  may_wait_for_gpu("cudaGraphInstantiate");
  *made = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graph, cudaStream_t handle) {
  const Machine::Lock machine;
  machine->live_stream(handle, "cudaGraphUpload");
  machine->may_wait_for_gpu("cudaGraphUpload");
  graph->uploaded = true;
  return machine->status(current_gpu());
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t handle) {
  const Machine::Lock machine;
  Stream& stream = machine->live_stream(handle, "cudaGraphLaunch");
  if (graph->gpu != stream.gpu) violation("a graph was captured on another GPU");
  if (!std::exchange(graph->uploaded, true)) {
    machine->may_wait_for_gpu("the first launch of a graph that was not uploaded");
  }
  for (const Node& node : graph->nodes) machine->enqueue(stream, node.work, node.accesses);
  return machine->status(stream.gpu);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
