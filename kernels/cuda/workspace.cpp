#include "kernels/cuda/workspace.h"

#include <variant>

#include "kernels/cuda/partition.h"
#include "kernels/cuda/products/workspace.h"

namespace ppl::cuda {
namespace {

template <class... Operations>
bool is(const Kernel& kernel) {
  return (std::holds_alternative<Operations>(kernel.operation) || ...);
}

}  // namespace

int64_t workspace_bytes(const Kernel& kernel) {
  const Tensor& x = kernel.operands[0];
  if (is<kernel::Matmul, kernel::GroupedMatmul, kernel::GroupedMatmulGrad, kernel::Attention,
         kernel::AttentionGrad>(kernel)) {
    return products::workspace_bytes(kernel);
  }
  if (is<kernel::Sum>(kernel)) {
    return x.shape[2] == 1
               ? Rows::segmented(x.shape[0], x.shape[1]).segment_sums_bytes()
               : Columns::grouped(x.shape[0], x.shape[1], x.shape[2]).group_sums_bytes();
  }
  if (is<kernel::SumSquares>(kernel)) {
    int64_t segments = 0;
    for (size_t i = 0; i < kernel.operands.size() / 2; ++i)
      segments += Rows::segmented(1, kernel.operands[i].elements()).segments;
    return segments * int64_t{sizeof(double)};
  }
  if (const auto* norm = std::get_if<kernel::NormGrad>(&kernel.operation))
    return RowBlocks(Rows::whole(x), norm->sums()).block_sums_bytes();
  if (is<kernel::EmbeddingGrad>(kernel)) {
    return 2 * kernel.operands[1].elements() * int64_t{sizeof(TokenKey)};
  }
  return 0;
}

}  // namespace ppl::cuda
