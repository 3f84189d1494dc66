// Kernels that have no floating inputs.

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/documents.h"

namespace ppl::cpu {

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
  return [op, n = operands[0].elements(), &loops = element_loops()](const Launch& launch) {
    auto* y = reinterpret_cast<float*>(launch.operands[0]);
    const int64_t rank = launch.moment.rank;
    for_ranges(launch.workers, n, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t j = begin, count = 0; j < end; j += count) {
        count = std::min(end - j, op.portion.stretch(rank, n, j));
        if (const int64_t index = op.portion.index(rank, n, j); index == padding) {
          std::fill_n(y + j, count, 0.F);
        } else {
          loops.normals(op, index, y + j, count);
          const auto place = [&](int64_t at) { return y + j + std::clamp(at - index, {}, count); };
          std::fill(place(op.zeros_first), place(op.zeros_end), 0.F);
        }
      }
    });
  };
}

}  // namespace ppl::cpu
