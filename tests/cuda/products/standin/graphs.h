#pragma once

// What the stand-in of cuDNN does with an operation graph, once it has read it from descriptors.

#include <cstdint>
#include <vector>

#include "kernels/cuda/products/cudnn_graph.h"
#include "tests/cuda/products/standin/arithmetic.h"

namespace ppl::standin {

using Graph = cuda::products::CudnnGraph;

// The layout of a value that has storage.
Tensor tensor_of(const Graph::Value& value);

bool is_output(const Graph& graph, int value);

// What cuDNN's fused attention would make of a graph.
struct Fusion {
  int64_t workspace_bytes = 0;
  bool has_atomics = false;
  bool keeps_score_gradients = false;
};

// It is a violation if the graph is no attention, or is one that cuDNN accepts and gets wrong.
Fusion fuse(const Graph& graph);

// Runs the ops one by one. There is an address for each value, null for those that are virtual.
void interpret(const Graph& graph, const std::vector<void*>& addresses, Order order);

}  // namespace ppl::standin
