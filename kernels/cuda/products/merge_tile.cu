#include "kernels/cuda/products/merge_tile.h"

#include "kernels/cuda/access.cuh"

namespace ppl::cuda::products {
namespace {

// A warp takes one head of one query.
__global__ void __launch_bounds__(block_size) merge_rows(TileMerge m) {
  const int64_t row = thread_index() / warp_size;
  if (row >= m.queries * m.heads) return;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  float share = 1;  // Of the weights, on the tile's keys.
  if (lane == 0) {
    const float own = m.tile_logsumexp[row % m.heads * m.queries + row / m.heads];
    float& joint = m.logsumexp[row % m.heads * m.head_stride + row / m.heads];
    joint = m.is_first ? own : fmaxf(joint, own) + logf(1 + expf(-fabsf(joint - own)));
    share = expf(own - joint);
  }
  share = __shfl_sync(~0U, share, 0);
  for (int64_t i = row * m.d + lane; i < (row + 1) * m.d; i += warp_size) {
    const float before = m.is_first ? 0 : m.total[i];
    m.total[i] = before + share * (from_bf16(m.tile[i]) - before);
  }
}

}  // namespace

void merge_tile(const TileMerge& merge, cudaStream_t stream) {
  launch<merge_rows>(grid_for(merge.queries * merge.heads * warp_size), stream, merge);
}

}  // namespace ppl::cuda::products
