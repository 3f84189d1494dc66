#pragma once

#include <map>
#include <span>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/products/attention_sizes.h"
#include "kernels/cuda/products/cudnn_plan.h"

namespace ppl::cuda::products {

// Attention through cuDNN, on the current GPU. It outlives its routines.
class FusedAttention {
 public:
  // `generation` is the major part of the GPU's compute capability. Throws Unsupported if this
  // release of cuDNN is unfit.
  FusedAttention(const Cudnn& library, int generation);

  // For a problem with no obstacle_to_fusing. It may still throw Unsupported.
  Routine prepare(const AttentionProblem& problem, std::span<const int> alignments,
                  const Budget& budget);

 private:
  CudnnHandle handle_;
  int generation_;
  std::map<CudnnGraph, CudnnPlan> plans_;
};

}  // namespace ppl::cuda::products
