#pragma once

#include <functional>
#include <optional>
#include <string>

#include "kernels/cuda/products/blas.h"
#include "kernels/cuda/products/cudnn_attention.h"

namespace ppl::cuda::products {

// Matmul, Attention and AttentionGrad on the current GPU. It outlives its routines.
class Products {
 public:
  // `report` is told why cuDNN doesn't take an attention that was planned for it. Workspaces must
  // be of the same budget.
  explicit Products(std::function<void(const std::string&)> report, const Budget& budget = {});

  Routine prepare(const Kernel& kernel, std::span<const int> alignments);

 private:
  std::function<void(const std::string&)> report_;
  Budget budget_;
  Blas blas_;
  std::optional<CudnnAttention> cudnn_;  // cuDNN is not opened until an attention can use it.
};

}  // namespace ppl::cuda::products
