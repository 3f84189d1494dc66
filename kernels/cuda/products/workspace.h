#pragma once

// The workspace of the three kernels that are products. It needs no toolkit.

#include <cstdint>

#include "kernels/kernel.h"

namespace ppl::cuda::products {

// How much of a large product is worked on at once, which bounds its workspace.
struct Budget {
  int64_t tile = 8192;   // The side of a tile of a matrix or of scores: a multiple of 8.
  int64_t blocks = 512;  // So many keep a GPU busy with the gradients of keys.
  int64_t score_gradient_bytes = int64_t{1} << 30;  // In cuDNN's deterministic backward pass.
  int64_t least_run = 512;  // Of queries, below which cuDNN's tiles would leave a GPU idle.
};

// For a Matmul, an Attention or an AttentionGrad, whichever way the GPU comes to compute it.
int64_t workspace_bytes(const Kernel& kernel, const Budget& budget = {});

}  // namespace ppl::cuda::products
