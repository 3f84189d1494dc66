#pragma once

#include <cstdint>

#include "kernels/cuda/cuda.h"

namespace ppl::cuda::products {

// Attention over some further keys joins that over the keys before them.
struct TileMerge {
  int64_t queries, heads, d;
  const uint16_t* tile;         // [queries, heads, d], in bf16.
  float* total;                 // Likewise.
  const float* tile_logsumexp;  // [heads, queries]
  float* logsumexp;             // Likewise, with heads that are `head_stride` apart.
  int64_t head_stride;
  bool is_first;  // If so, the total and its logsumexp hold nothing yet.
};

void merge_tile(const TileMerge& merge, cudaStream_t stream);

}  // namespace ppl::cuda::products
