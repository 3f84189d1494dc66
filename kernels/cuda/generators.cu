// Kernels that have no inputs.

#include <algorithm>
#include <cmath>

#include "kernels/cuda/access.cuh"
#include "kernels/philox.h"

namespace ppl::cuda {
namespace {

// In fp64, as on the CPU, so that nearly every initial weight has the same bits on both.
__device__ Pack<4> draw_normals(const kernel::RandomNormal& op, int64_t counter) {
  const auto words = Philox{op.key}(counter, 0);
  Pack<4> normals;
#pragma unroll
  for (int k = 0; k < 4; k += 2) {
    const double radius = op.stddev * sqrt(-2 * log((words[k] + 1.0) * 0x1p-32));
    double sine, cosine;
    sincospi(words[k + 1] * 0x1p-31, &sine, &cosine);
    normals.items[k] = op.mean + static_cast<float>(radius * cosine);
    normals.items[k + 1] = op.mean + static_cast<float>(radius * sine);
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int64_t index = 4 * counter + k;
    if (index >= op.zeros_first && index < op.zeros_end) normals.items[k] = 0;
  }
  return normals;
}

// A thread takes four elements. They are one draw, unless a run ends among them or begins within
// one.
__global__ void random_normal(kernel::RandomNormal op, int64_t rank, int64_t n, Floats y) {
  const int64_t end = std::min(4 * thread_index() + 4, n);
#pragma unroll 1
  for (int64_t j = 4 * thread_index(), count = 0; j < end; j += count) {
    count = std::min(end - j, op.shard.stretch(rank, n, j));
    const int64_t index = op.shard.index(rank, n, j);
    Pack<4> values{};
    if (index != padding) {
      count = std::min(count, 4 - index % 4);
      values = draw_normals(op, index / 4);
      for (int64_t word = 0; word < index % 4; ++word) values = {values[1], values[2], values[3]};
    }
    y.store(j, values, static_cast<int>(count));
  }
}

}  // namespace

Routine routine(const kernel::RandomNormal& op, const Operands& operands,
                Alignments /*alignments*/) {
  return [op, n = operands[0].elements(), dtype = operands[0].dtype](const Launch& call) {
    launch<random_normal>(grid_for(divide_up(n, 4)), call.stream, op, call.context.rank, n,
                          Floats{call.operands[0], dtype});
  };
}

}  // namespace ppl::cuda
