#include "kernels/cuda/products/workspace.h"

#include <algorithm>

#include "kernels/cuda/products/attention_sizes.h"
#include "kernels/cuda/products/matmul_sizes.h"

namespace ppl::cuda::products {

int64_t workspace_bytes(const Kernel& kernel, const Budget& budget) {
  if (std::holds_alternative<kernel::Matmul>(kernel.operation)) {
    return MatmulSizes(kernel, budget).bytes;
  }
  const AttentionProblem problem(kernel);
  const int64_t blocked = BlockedSizes(problem, budget).bytes;
  if (!obstacle_to_fusing(problem, budget).empty()) return blocked;
  return std::max(blocked, FusedSizes(problem, budget).bytes);
}

}  // namespace ppl::cuda::products
