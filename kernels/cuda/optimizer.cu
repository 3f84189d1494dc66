// The update of the weights.

#include <cmath>

#include "kernels/adamw.h"
#include "kernels/cuda/access.cuh"

namespace ppl::cuda {
namespace {

// 16 bytes of fp32, so that a warp's loads and stores have no gaps.
constexpr int quad = 4;

// `copy` may be null.
__global__ void __launch_bounds__(block_size)
    adamw(AdamWFactors by, float clip_norm, int64_t n, const float* norm, std::byte* gradient,
          std::byte* weight, std::byte* mean, std::byte* variance, std::byte* copy) {
  const int64_t i = thread_index() * quad;
  if (i >= n) return;
  const int count = pack_count<quad>(i, n);
  const Pack<quad> g = Floats{gradient}.load<quad>(i, count);
  Pack<quad> w = Floats{weight}.load<quad>(i, count);
  Pack<quad> m = Floats{mean}.load<quad>(i, count);
  Pack<quad> v = Floats{variance}.load<quad>(i, count);
  const float length = *norm;
  Floats{gradient}.store(i, Pack<quad>{}, count);
  if (!(fabsf(length) < INFINITY)) return;

  const float clip = fminf(1, clip_norm / (length + 1e-6F));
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
  return [op, n = operands[1].elements(), copies = operands.size() == 6](const Launch& call) {
    launch<adamw>(grid_for(divide_up(n, quad)), call.stream, factors_of(op, call.moment),
                  static_cast<float>(op.clip_norm), n, operand<float>(call, 0), call.operands[1],
                  call.operands[2], call.operands[3], call.operands[4],
                  copies ? call.operands[5] : nullptr);
  };
}

}  // namespace ppl::cuda
