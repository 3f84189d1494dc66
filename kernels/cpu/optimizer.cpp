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

double sum_squares(const Launch& launch, float* x, int64_t n) {
  const int64_t length = round_up(divide_up(n, most_parts), task_elements);
  const auto& loops = row_loops();
  std::array<double, most_parts> sums{};
  launch.workers.run(divide_up(n, length), [&](int64_t part, int /*worker*/) {
    const int64_t end = std::min(n, (part + 1) * length);
    double sum = 0;
    for (int64_t i = part * length; i < end; i += run_squares)
      sum += loops.dot(x + i, x + i, std::min(run_squares, end - i));
    sums[part] = sum;
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void update(const Launch& launch, const kernel::AdamW& op, const AdamWOperands& at, int64_t n) {
  const float scale = *floats(launch, 0);
  const AdamWFactors factors(op, floats(launch, at.factors));
  const auto& loops = element_loops();
  for_ranges(launch.workers, n, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
    const auto own = [&](size_t i) { return floats(launch, at.gradient + i) + begin; };
    if (std::isnan(scale)) {
      std::fill_n(own(0), end - begin, 0.F);
      return;
    }
    const Pointer copy =
        at.copies ? Pointer(launch.operands[at.gradient + 4], DType::bf16) + begin : Pointer();
    loops.adamw(factors, scale, own(0), own(1), own(2), own(3), copy, end - begin);
  });
}

}  // namespace

Routine routine(const kernel::SumSquares& op, const Operands& operands) {
  return [op, operands, count = operands.size() / 2](const Launch& launch) {
    for (size_t i = 0; i < count; ++i) {
      const double sum = sum_squares(launch, floats(launch, i), operands[i].elements());
      *floats(launch, count + i) = op.factor * static_cast<float>(sum);
    }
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
  return [op, operands](const Launch& launch) {
    for (int weight = 0; weight < op.weights; ++weight) {
      const AdamWOperands at(op, operands.size(), weight);
      update(launch, op, at, operands[at.gradient].elements());
    }
  };
}

}  // namespace ppl::cpu
