// Kernels that have no inputs.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/routines.h"
#include "kernels/philox.h"

namespace ppl::cpu {
namespace {

void fill(Pointer y, int64_t n, float value) {
  switch (y.dtype) {
    case DType::f32: std::fill_n(y.as<float>(), n, value); break;
    case DType::bf16: std::fill_n(y.as<uint16_t>(), n, narrow(value).bits); break;
    case DType::i32: std::fill_n(y.as<int32_t>(), n, static_cast<int32_t>(value)); break;
  }
}

}  // namespace

Routine routine(const kernel::Fill& op, const Operands& operands) {
  return [op, n = operands[0].elements(), operand = Dtypes(operands)](const Launch& launch) {
    for_ranges(launch.workers, n, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
      fill(operand(launch, 0) + begin, end - begin, op.value);
    });
  };
}

Routine routine(const kernel::RopeTable& op, const Operands& operands) {
  return [op, positions = operands[0].shape[0], d = operands[0].shape[1]](const Launch& launch) {
    auto* table = reinterpret_cast<float*>(launch.operands[0]);
    for_ranges(launch.workers, positions, d, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t position = begin; position < end; ++position) {
        for (int64_t i = 0; i < d / 2; ++i) {
          const float angle = static_cast<float>(position) * op.frequencies[i];
          table[position * d + i] = std::cos(angle);
          table[position * d + d / 2 + i] = std::sin(angle);
        }
      }
    });
  };
}

Routine routine(const kernel::CausalMask& /*op*/, const Operands& operands) {
  return [n = operands[0].shape[0], operand = Dtypes(operands)](const Launch& launch) {
    for_ranges(launch.workers, n, n, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        const Pointer y = operand(launch, 0) + row * n;
        fill(y, row + 1, 0);
        fill(y + (row + 1), n - row - 1, -std::numeric_limits<float>::infinity());
      }
    });
  };
}

// The logarithm is in fp64, since fp32 would round the draws nearest 1 to a radius of 0.
Routine routine(const kernel::RandomNormal& op, const Operands& operands) {
  return [op, n = operands[0].elements()](const Launch& launch) {
    auto* y = reinterpret_cast<float*>(launch.operands[0]);
    for_ranges(launch.workers, divide_up(n, 4), 4, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t counter = begin; counter < end; ++counter) {
        const auto words = Philox{op.key}(counter, 0);
        for (int64_t word = 0, i = 4 * counter; word < 4 && i < n; word += 2, i += 2) {
          const double uniform = (words[word] + 1.0) * 0x1p-32;
          const auto radius = static_cast<float>(op.stddev * std::sqrt(-2 * std::log(uniform)));
          // As a signed word, the angle lies in [-pi, pi), where fp32 is finer.
          const auto angle = static_cast<float>(static_cast<int32_t>(words[word + 1]) * 0x1p-31 *
                                                std::numbers::pi);
          const float cos = std::cos(angle);
          const float sin = std::sin(angle);
          y[i] = radius * cos;
          if (i + 1 < n) y[i + 1] = radius * sin;
        }
      }
    });
  };
}

}  // namespace ppl::cpu
