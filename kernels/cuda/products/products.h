#pragma once

#include <functional>
#include <optional>
#include <string>

#include "kernels/cuda/products/blas.h"
#include "kernels/cuda/products/fused_attention.h"

namespace ppl::cuda::products {

// Matmul, Attention and AttentionGrad on the current GPU. It outlives its routines.
class Products {
 public:
  // `report` is told why an attention in bf16 is not fused. Workspaces must be of the same budget.
  explicit Products(std::function<void(const std::string&)> report, const Budget& budget = {});

  Routine prepare(const Kernel& kernel, std::span<const int> alignments);

 private:
  // Throws Unsupported or MissingLibrary.
  Routine prepare_fused(const AttentionProblem& problem, std::span<const int> alignments);

  std::function<void(const std::string&)> report_;
  Budget budget_;
  Blas blas_;
  std::optional<FusedAttention> fused_;  // cuDNN is not opened until an attention can use it.
};

}  // namespace ppl::cuda::products
