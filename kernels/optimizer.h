#pragma once

// What the devices' kernels for the end of a step have in common.

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/kernel.h"

namespace ppl {

// The `scale` of kernel::GradientNorm.
constexpr float clipping_scale(double clip_norm, float norm, const float* losses, int64_t count) {
  constexpr float most = std::numeric_limits<float>::max();
  bool finite = norm <= most;
  for (int64_t i = 0; i < count; ++i) finite = finite && -most <= losses[i] && losses[i] <= most;
  return finite ? static_cast<float>(std::min(1.0, clip_norm / (double{norm} + 1e-6)))
                : std::numeric_limits<float>::quiet_NaN();
}

// Where one weight's tensors are among the operands of a kernel::AdamW.
struct AdamWOperands {
  AdamWOperands(const kernel::AdamW& op, size_t operands, size_t weight)
      : copies(operands == 1 + 6 * static_cast<size_t>(op.weights)),
        factors(1 + weight),
        gradient(1 + op.weights + weight * (copies ? 5 : 4)) {}

  bool copies;
  size_t factors;
  size_t gradient;  // The others follow it.
};

// What every element of a kernel::AdamW takes.
struct AdamWFactors {
  constexpr AdamWFactors(const kernel::AdamW& op, const float* factors)
      : decay(factors[0]),
        step_size(factors[1]),
        root_correction(factors[2]),
        mean_rate(static_cast<float>(1 - op.beta1)),
        beta2(static_cast<float>(op.beta2)),
        variance_rate(static_cast<float>(1 - op.beta2)),
        eps(static_cast<float>(op.eps)) {}

  float decay, step_size, root_correction, mean_rate, beta2, variance_rate, eps;
};

}  // namespace ppl
