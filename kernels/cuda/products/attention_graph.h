#pragma once

#include <variant>

#include "kernels/cuda/products/attention_sizes.h"
#include "kernels/cuda/products/cudnn_graph.h"

namespace ppl::cuda::products {

// One slice of attention, in the form that cuDNN recognises and turns into its fused kernels.
struct AttentionGraph {
  // The slice of an operand, a part of the workspace, or a constant.
  using Source = std::variant<Role, Place, float>;

  CudnnGraph graph;
  std::vector<Source> sources;  // Of each value that has storage, in order.
};

AttentionGraph attention_graph(const AttentionProblem& problem, const CudnnSizes& sizes);

}  // namespace ppl::cuda::products
