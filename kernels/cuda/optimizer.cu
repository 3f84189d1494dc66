// The update of the weights.

#include <cmath>

#include "kernels/cuda/access.cuh"
#include "kernels/optimizer.h"

namespace ppl::cuda {
namespace {

// 16 bytes of fp32, so that a warp's loads and stores have no gaps.
constexpr int quad = 4;

// `copy` may be null.
__global__ void __launch_bounds__(block_size)
    adamw(kernel::AdamW op, int64_t n, const float* scale, const float* factors,
          std::byte* gradient, std::byte* weight, std::byte* mean, std::byte* variance,
          std::byte* copy) {
  const int64_t i = thread_index() * quad;
  if (i >= n) return;
  const int count = pack_count<quad>(i, n);
  const Pack<quad> g = Floats{gradient}.load<quad>(i, count);
  Pack<quad> w = Floats{weight}.load<quad>(i, count);
  Pack<quad> m = Floats{mean}.load<quad>(i, count);
  Pack<quad> v = Floats{variance}.load<quad>(i, count);
  const float clip = *scale;
  const AdamWFactors by(op, factors);
  Floats{gradient}.store(i, Pack<quad>{}, count);
  if (!(clip >= 0)) return;

#pragma unroll
  for (int k = 0; k < quad; ++k) {
    const float clipped = g[k] * clip;
    m.items[k] = fmaf(by.mean_rate, clipped - m[k], m[k]);
    v.items[k] = fmaf(by.variance_rate * clipped, clipped, by.beta2 * v[k]);
    const float deviation = fmaf(sqrtf(v[k]), by.root_correction, by.eps);
    w.items[k] = fmaf(-by.step_size, m[k] / deviation, w[k] * by.decay);
  }
  Floats{weight}.store(i, w, count);
  Floats{mean}.store(i, m, count);
  Floats{variance}.store(i, v, count);
  if (copy) Floats{copy, DType::bf16}.store(i, w, count);
}

}  // namespace

Routine routine(const kernel::AdamW& op, const Operands& operands, Alignments /*alignments*/) {
  return [op, n = operands[2].elements(), copies = operands.size() == 7](const Launch& call) {
    launch<adamw>(grid_for(divide_up(n, quad)), call.stream, op, n, operand<float>(call, 0),
                  operand<float>(call, 1), call.operands[2], call.operands[3], call.operands[4],
                  call.operands[5], copies ? call.operands[6] : nullptr);
  };
}

}  // namespace ppl::cuda
