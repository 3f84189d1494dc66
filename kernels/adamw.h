#pragma once

#include <cmath>

#include "kernels/kernel.h"

namespace ppl {

// AdamW's settings at one step, as the factors that every element takes, worked out in fp64.
struct AdamWFactors {
  float decay;      // 1 - lr * weight_decay
  float mean_rate;  // 1 - beta1
  float beta2;
  float variance_rate;    // 1 - beta2
  float step_size;        // lr / (1 - beta1^step)
  float root_correction;  // 1 / sqrt(1 - beta2^step)
  float eps;
};

inline AdamWFactors factors_of(const kernel::AdamW& op, const Moment& moment) {
  const auto step = static_cast<double>(moment.updates());
  return {
      .decay = static_cast<float>(1 - moment.learning_rate * op.weight_decay),
      .mean_rate = static_cast<float>(1 - op.beta1),
      .beta2 = static_cast<float>(op.beta2),
      .variance_rate = static_cast<float>(1 - op.beta2),
      .step_size = static_cast<float>(moment.learning_rate / (1 - std::pow(op.beta1, step))),
      .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, step))),
      .eps = static_cast<float>(op.eps),
  };
}

}  // namespace ppl
