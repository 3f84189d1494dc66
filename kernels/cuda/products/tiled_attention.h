#pragma once

#include "kernels/cuda/products/cudnn_attention.h"

namespace ppl::cuda::products {

// For a problem that suits_tiles(). It may still throw Unsupported.
Routine prepare_tiled_attention(CudnnAttention& cudnn, const AttentionProblem& problem,
                                std::span<const int> alignments, const Budget& budget);

}  // namespace ppl::cuda::products
