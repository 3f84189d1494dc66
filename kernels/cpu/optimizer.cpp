// The gradient's norm, and the update of the weights.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

namespace ppl::cpu {
namespace {

// A sum of squares is cut into at most this many parts, whose sums wait on the stack.
constexpr int64_t most_parts = 256;

// The squares that are added in fp32 before their sum joins one in fp64.
constexpr int64_t run_squares = 1024;

float* floats(const Launch& launch, size_t operand) {
  return reinterpret_cast<float*>(launch.operands[operand]);
}

}  // namespace

Routine routine(const kernel::SumSquares& op, const Operands& operands) {
  const int64_t n = operands[0].elements();
  const int64_t length = round_up(divide_up(n, most_parts), task_elements);
  return [op, n, length, &loops = row_loops()](const Launch& launch) {
    std::array<double, most_parts> sums{};
    launch.workers.run(divide_up(n, length), [&](int64_t part, int /*worker*/) {
      const int64_t end = std::min(n, (part + 1) * length);
      double sum = 0;
      for (int64_t i = part * length; i < end; i += run_squares) {
        float* run = floats(launch, 0) + i;
        sum += loops.dot(run, run, std::min(run_squares, end - i));
      }
      sums[part] = sum;
    });
    *floats(launch, 1) =
        op.factor * static_cast<float>(std::accumulate(sums.begin(), sums.end(), 0.0));
  };
}

Routine routine(const kernel::GradientNorm& op, const Operands& operands) {
  return [op, n = operands[0].elements(), m = operands[1].elements()](const Launch& launch) {
    const float* squares = floats(launch, 0);
    const auto norm = static_cast<float>(std::sqrt(std::accumulate(squares, squares + n, 0.0)));
    *floats(launch, 2) = norm;
    *floats(launch, 3) = clipping_scale(op.clip_norm, norm, floats(launch, 1), m);
  };
}

Routine routine(const kernel::AdamW& op, const Operands& operands) {
  return [op, n = operands[2].elements(), copies = operands.size() == 7,
          &loops = element_loops()](const Launch& launch) {
    const float scale = *floats(launch, 0);
    const AdamWFactors factors(op, floats(launch, 1));
    for_ranges(launch.workers, n, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
      float* gradient = floats(launch, 2) + begin;
      if (std::isnan(scale)) {
        std::fill_n(gradient, end - begin, 0.F);
        return;
      }
      const Pointer copy = copies ? Pointer(launch.operands[6], DType::bf16) + begin : Pointer();
      loops.adamw(factors, scale, gradient, floats(launch, 3) + begin, floats(launch, 4) + begin,
                  floats(launch, 5) + begin, copy, end - begin);
    });
  };
}

}  // namespace ppl::cpu
