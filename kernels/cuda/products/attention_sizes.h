#pragma once

// How attention is computed, as far as its shapes and strides decide.

#include <string>

#include "kernels/cuda/products/places.h"
#include "kernels/cuda/products/workspace.h"

namespace ppl::cuda::products {

// The operands of attention. The forward pass has the first six, `documents` only if isolated.
enum class Role : uint8_t { q, k, v, y, logsumexp, documents, dy, dq, dk, dv };

// An Attention or an AttentionGrad.
struct AttentionProblem {
  explicit AttentionProblem(const Kernel& kernel);

  std::vector<Role> roles() const;
  int operand(Role role) const;
  const Tensor& tensor(Role role) const { return operands[operand(role)]; }

  // How many query heads share a key-value head.
  int64_t group() const { return heads / kv_heads; }

  std::vector<Tensor> operands;
  kernel::AttentionOptions by;
  bool backward = false;
  bool deterministic = false;  // Only the backward pass has a choice.
  DType dtype;
  int64_t batch, seq, heads, kv_heads, d;
};

// Why no cuDNN on any GPU should be asked to compute it, or nothing.
std::string obstacle_to_fusing(const AttentionProblem& problem, const Budget& budget);

// cuDNN's deterministic backward pass keeps the gradient of every score. To bound that, it is
// called on slices: several samples, or some key-value heads of one sample.
struct FusedSizes {
  FusedSizes(const AttentionProblem& problem, const Budget& budget);

  int64_t batch, kv_heads;  // Of a slice. They divide the problem's.
  Place row_dots;           // dy . y for each query, in fp32.
  Place dq_sum;             // In fp32, unless deterministic.
  Place scratch;            // cuDNN's own. A plan that asks for more is passed over.
  int64_t scratch_bytes = 0;
  int64_t bytes = 0;
};

// Without cuDNN, attention is batches of matrix products. A unit is a sample's key-value head with
// its group of query heads. A pass packs some units into the workspace, and then works through
// their queries a block at a time.
struct BlockedSizes {
  BlockedSizes(const AttentionProblem& problem, const Budget& budget);

  int64_t seq, d;   // Padded with zeros, for the tensor cores' sake.
  int64_t queries;  // The positions in a block.
  int64_t units;    // In a pass.

  Matrix q, dy, result;  // [units, seq * group, d]. The result is y or dq, in fp32.
  Matrix k, v, dk, dv;   // [units, seq, d]. The gradients are in fp32.
  // [units, queries * group, seq]. The products are in fp32, and their functions in q's dtype.
  Matrix scores, dweights, weights, dscores;
  BlasScratch scratch;
  int64_t bytes = 0;
};

}  // namespace ppl::cuda::products
