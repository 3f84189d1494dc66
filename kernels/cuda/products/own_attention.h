#pragma once

#include <span>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/products/attention_sizes.h"

namespace ppl::cuda::products {

// Any attention, by ppl's own fused kernels. They are always deterministic.
Routine prepare_own_attention(const AttentionProblem& problem, std::span<const int> alignments,
                              const Budget& budget);

}  // namespace ppl::cuda::products
