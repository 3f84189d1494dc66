// Kernels that sort tokens into rows by their experts, and bring the rows back.

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

namespace ppl::cpu {

// A counting sort. While it runs, `counts` has the next free row of each expert.
Routine routine(const kernel::GroupRows& /*op*/, const Operands& operands) {
  return [n = operands[0].elements(), experts = operands[3].elements(),
          operand = Dtypes(operands)](const Launch& launch) {
    const auto* choices = operand(launch, 0).as<int32_t>();
    auto* places = operand(launch, 1).as<int32_t>();
    auto* slots = operand(launch, 2).as<int32_t>();
    auto* counts = operand(launch, 3).as<int32_t>();
    const auto is_expert = [&](int32_t choice) { return choice >= 0 && choice < experts; };
    std::fill_n(counts, experts, 0);
    for (int64_t slot = 0; slot < n; ++slot) {
      if (is_expert(choices[slot])) ++counts[choices[slot]];
    }
    std::exclusive_scan(counts, counts + experts, counts, 0);
    for (int32_t slot = 0; slot < n; ++slot) {
      places[slot] = is_expert(choices[slot]) ? counts[choices[slot]]++ : -1;
      if (places[slot] >= 0) slots[places[slot]] = slot;
    }
    std::fill(slots + counts[experts - 1], slots + n, -1);
    std::adjacent_difference(counts, counts + experts, counts);
  };
}

Routine routine(const kernel::Dispatch& op, const Operands& operands) {
  return [op, d = operands[0].shape.back(), k = operands[1].shape.back(),
          n = operands[1].elements(), last = operands.size() - 1, operand = Dtypes(operands),
          &elements = element_loops(), &rows = row_loops()](const Launch& launch) {
    for_ranges(launch.workers, n, d, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        const int32_t slot = operand(launch, 1).as<int32_t>()[row];
        const Pointer to = operand(launch, last) + row * d;
        if (slot < 0 || slot >= n) {
          to.fill(d, 0);
        } else if (op.gated) {
          const ScaledRow term{operand(launch, 0) + slot / k * d, operand(launch, 2).get(slot)};
          rows.add_scaled({&term, 1}, to, d);
        } else {
          elements.copy(operand(launch, 0) + slot / k * d, to, d);
        }
      }
    });
  };
}

Routine routine(const kernel::Combine& op, const Operands& operands) {
  return [op, d = operands[0].shape.back(), k = operands[1].shape.back(),
          n = operands[1].elements(), last = operands.size() - 1, operand = Dtypes(operands),
          &rows = row_loops()](const Launch& launch) {
    for_ranges(launch.workers, n / k, k * d, [&](int64_t begin, int64_t end, int /*worker*/) {
      std::array<ScaledRow, kernel::most_choices> terms;
      for (int64_t token = begin; token < end; ++token) {
        size_t count = 0;
        for (int64_t slot = token * k; slot < (token + 1) * k; ++slot) {
          const int32_t place = operand(launch, 1).as<int32_t>()[slot];
          if (place < 0 || place >= n) continue;
          terms[count++] = {operand(launch, 0) + place * d,
                            op.gated ? operand(launch, 2).get(slot) : 1};
        }
        rows.add_scaled({terms.data(), count}, operand(launch, last) + token * d, d);
      }
    });
  };
}

Routine routine(const kernel::GateGrad& /*op*/, const Operands& operands) {
  return [d = operands[0].shape.back(), k = operands[2].shape.back(), n = operands[2].elements(),
          operand = Dtypes(operands), &rows = row_loops()](const Launch& launch) {
    for_ranges(launch.workers, n, d, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t slot = begin; slot < end; ++slot) {
        const int32_t place = operand(launch, 2).as<int32_t>()[slot];
        operand(launch, 3).as<float>()[slot] =
            place < 0 || place >= n
                ? 0
                : rows.dot(operand(launch, 0) + slot / k * d, operand(launch, 1) + place * d, d);
      }
    });
  };
}

}  // namespace ppl::cpu
