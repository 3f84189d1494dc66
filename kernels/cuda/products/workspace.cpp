#include "kernels/cuda/products/workspace.h"

#include <algorithm>

#include "kernels/cuda/products/attention_tiles.h"
#include "kernels/cuda/products/matmul_sizes.h"

namespace ppl::cuda::products {

int64_t workspace_bytes(const Kernel& kernel, const Budget& budget) {
  if (std::holds_alternative<kernel::Matmul>(kernel.operation)) {
    return MatmulSizes(kernel, budget).bytes;
  }
  if (is_grouped(kernel)) return grouped_scratch.bytes;
  const AttentionProblem problem(kernel);
  // ppl's own kernels also take what cuDNN turns out to refuse.
  const int64_t own = OwnSizes(problem, budget).bytes;
  if (suits_cudnn(problem, hopper, budget)) return std::max(own, CudnnSizes(problem, budget).bytes);
  if (!suits_tiles(problem, hopper, budget)) return own;
  return std::max(own, AttentionTiles(problem, budget).bytes);
}

}  // namespace ppl::cuda::products
