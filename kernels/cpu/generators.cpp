// Kernels that have no inputs.

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

namespace ppl::cpu {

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

Routine routine(const kernel::RandomNormal& op, const Operands& operands) {
  return [op, n = operands[0].elements(), operand = Dtypes(operands),
          &loops = element_loops()](const Launch& launch) {
    const Pointer y = operand(launch, 0);
    const int64_t rank = launch.context.rank;
    for_ranges(launch.workers, n, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
      std::array<float, 4096> run{};
      for (int64_t j = begin, count = 0; j < end; j += count) {
        count = std::min({end - j, op.shard.stretch(rank, n, j), std::ssize(run)});
        if (const int64_t index = op.shard.index(rank, n, j); index == padding) {
          std::fill_n(run.begin(), count, 0.F);
        } else {
          loops.normals(op, index, run.data(), count);
          const auto at = [&](int64_t i) { return run.data() + std::clamp(i - index, {}, count); };
          std::fill(at(op.zeros_first), at(op.zeros_end), 0.F);
        }
        for (int64_t i = 0; i < count; ++i) y.set(j + i, run[i]);
      }
    });
  };
}

}  // namespace ppl::cpu
