#pragma once

#include "kernels/cuda/products/attention_sizes.h"
#include "kernels/cuda/products/blas.h"

namespace ppl::cuda::products {

// Any attention, through cuBLASLt and in bounded workspace. It is always deterministic.
Routine prepare_blocked_attention(Blas& blas, const AttentionProblem& problem,
                                  const Budget& budget);

}  // namespace ppl::cuda::products
