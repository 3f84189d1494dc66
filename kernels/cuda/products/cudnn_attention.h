#pragma once

#include <map>
#include <span>
#include <string>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/products/attention_sizes.h"
#include "kernels/cuda/products/cudnn_plan.h"

namespace ppl::cuda::products {

// Attention through cuDNN, on the current GPU. It outlives its routines.
class CudnnAttention {
 public:
  // `capability` is the GPU's compute capability.
  CudnnAttention(const Cudnn& library, int capability);

  // For a problem that suits_cudnn(), or a tile of one. It may still throw Unsupported.
  Routine prepare(const AttentionProblem& problem, std::span<const int> alignments,
                  const Budget& budget);

 private:
  // Every layer has the same graph, and a refusal may take as long as a plan.
  const CudnnPlan& plan_for(const CudnnGraph& graph, const std::optional<CudnnEngine>& engine,
                            int64_t scratch_bytes);

  CudnnHandle handle_;
  int capability_;
  std::map<CudnnGraph, CudnnPlan> plans_;
  std::map<CudnnGraph, std::string> refusals_;
};

}  // namespace ppl::cuda::products
