// Tensors that are made once, before the first step.

#include <cmath>

#include "kernels/cuda/access.cuh"
#include "kernels/philox.h"

namespace ppl::cuda {
namespace {

__global__ void causal_mask(int64_t n, Floats mask) {
  const int64_t i = thread_index();
  if (i < n * n) mask.set(i, i % n > i / n ? -INFINITY : 0.F);
}

// In fp64, as on the CPU, so that nearly every initial weight has the same bits on both.
__global__ void random_normal(kernel::RandomNormal op, int64_t n, Floats y) {
  const int64_t first = 4 * thread_index();
  if (first >= n) return;
  const auto words = Philox{op.key}(thread_index(), 0);
  Pack<4> normals;
#pragma unroll
  for (int k = 0; k < 4; k += 2) {
    const double radius = op.stddev * sqrt(-2 * log((words[k] + 1.0) * 0x1p-32));
    double sine, cosine;
    sincospi(words[k + 1] * 0x1p-31, &sine, &cosine);
    normals.items[k] = static_cast<float>(radius * cosine);
    normals.items[k + 1] = static_cast<float>(radius * sine);
  }
  y.store(first, normals, pack_count<4>(first, n));
}

}  // namespace

Routine routine(const kernel::CausalMask& /*op*/, const Operands& operands, Alignments alignments) {
  return [n = operands[0].shape[0], at = Pointers(operands, alignments)](const Launch& call) {
    launch<causal_mask>(grid_for(n * n), call.stream, n, at(call, 0));
  };
}

Routine routine(const kernel::RandomNormal& op, const Operands& operands,
                Alignments /*alignments*/) {
  return [op, n = operands[0].elements()](const Launch& call) {
    launch<random_normal>(grid_for(divide_up(n, 4)), call.stream, op, n, Floats{call.operands[0]});
  };
}

}  // namespace ppl::cuda
