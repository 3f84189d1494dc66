#pragma once

// Launches that take the paths which only the GPU's products have.

#include <vector>

#include "tests/kernels/cases.h"

namespace ppl::testing {

// Large bf16 products with one, two or three matrices whose lines are not 16 bytes apart.
std::vector<Case> odd_matmul_cases();

// Leading axes that no one stride spans, and more matrices than one launch takes.
std::vector<Case> batched_matmul_cases();

// One attention's operands, as a model has them. `seq` counts the rank's queries.
struct Layer {
  int64_t batch, seq, heads, kv_heads, d;
  bool fused_qkv = false;  // Whether q, k and v are views of one tensor, and so their gradients.
  kernel::AttentionOptions by{.scale = 0.125F};
  DType dtype = DType::bf16;
  std::vector<int64_t> document_lengths;  // If isolated. They repeat, on from sample to sample.
  int64_t value_size = d;
};

// Forward, deterministic backward and fast backward.
std::vector<Kernel> kernels_of(const Layer& layer);
std::vector<Case> cases_of(const Layer& layer);

}  // namespace ppl::testing
