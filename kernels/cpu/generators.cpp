// Kernels that have no floating inputs.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "kernels/cpu/routines.h"
#include "kernels/documents.h"
#include "kernels/philox.h"

namespace ppl::cpu {
namespace {

// Elements 4 * counter and the three after it. The logarithm is in fp64, since fp32 would round the
// draws nearest 1 to a radius of 0.
std::array<float, 4> draw_normals(const kernel::RandomNormal& op, int64_t counter) {
  const auto words = Philox{op.key}(counter, 0);
  std::array<float, 4> values{};
  for (size_t word = 0; word < 4; word += 2) {
    const double uniform = (words[word] + 1.0) * 0x1p-32;
    const auto radius = static_cast<float>(op.stddev * std::sqrt(-2 * std::log(uniform)));
    // As a signed word, the angle lies in [-pi, pi), where fp32 is finer.
    const auto angle =
        static_cast<float>(static_cast<int32_t>(words[word + 1]) * 0x1p-31 * std::numbers::pi);
    values[word] = op.mean + radius * std::cos(angle);
    values[word + 1] = op.mean + radius * std::sin(angle);
  }
  return values;
}

}  // namespace

Routine routine(const kernel::Fill& op, const Operands& operands) {
  return [op, n = operands[0].elements(), operand = Dtypes(operands)](const Launch& launch) {
    for_ranges(launch.workers, n, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
      (operand(launch, 0) + begin).fill(end - begin, op.value);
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
  const Tensor& mask = operands.back();
  const int64_t n = mask.shape.back();
  return [n, rows = mask.elements() / n, output = operands.size() - 1,
          operand = Dtypes(operands)](const Launch& launch) {
    const auto* documents = output > 0 ? operand(launch, 0).as<int32_t>() : nullptr;
    for_ranges(launch.workers, rows, n, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t query = row % n;
        const int64_t first =
            documents ? document_around(documents + row - query, n, query).first : 0;
        const Pointer y = operand(launch, output) + row * n;
        y.fill(n, -std::numeric_limits<float>::infinity());
        (y + first).fill(query + 1 - first, 0);
      }
    });
  };
}

Routine routine(const kernel::RandomNormal& op, const Operands& operands) {
  return [op, n = operands[0].elements()](const Launch& launch) {
    auto* y = reinterpret_cast<float*>(launch.operands[0]);
    const int64_t rank = launch.moment.rank;
    for_ranges(launch.workers, n, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t j = begin; j < end;) {
        const int64_t last = std::min(end, j + op.portion.stretch(rank, n, j));
        int64_t index = op.portion.index(rank, n, j);
        if (index == padding) std::fill(y + std::exchange(j, last), y + last, 0.F);
        while (j < last) {
          const int64_t count = std::min(4 - index % 4, last - j);
          std::copy_n(draw_normals(op, index / 4).begin() + index % 4, count, y + j);
          j += count;
          index += count;
        }
      }
    });
  };
}

}  // namespace ppl::cpu
