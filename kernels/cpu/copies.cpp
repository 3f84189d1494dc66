// Kernels that move stretches of elements, and compute nothing.

#include <algorithm>
#include <vector>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/walk.h"

namespace ppl::cpu {

Routine routine(const kernel::Concat& op, const Operands& operands) {
  struct Part {
    Walk walk;
    int64_t elements;
    int64_t offset;
  };
  const Tensor& y = operands.back();
  const Shape strides = dense_strides(y.shape);
  std::vector<Part> parts;
  int64_t offset = 0;
  for (size_t i = 0; i + 1 < operands.size(); ++i) {
    const Tensor& x = operands[i];
    parts.push_back({Walk({x, {y.dtype, x.shape, strides}}), x.elements(), offset});
    offset += x.shape[op.axis] * strides[op.axis];
  }
  return [parts, operand = Dtypes(operands)](const Launch& launch) {
    for (size_t i = 0; i < parts.size(); ++i) {
      const Walk& walk = parts[i].walk;
      const Pointer to = operand(launch, parts.size()) + parts[i].offset;
      const auto copy = [&](const Walk::Offsets& at, int64_t /*first*/, int64_t n) {
        gather(operand(launch, i) + at[0], walk.stride(0), (to + at[1]).address, n);
      };
      for_ranges(launch.workers, parts[i].elements, 1,
                 [&](int64_t begin, int64_t end, int /*worker*/) {
                   walk(begin, end, task_elements, copy);
                 });
    }
  };
}

Routine routine(const kernel::Reslice& op, const Operands& operands) {
  return [op, rows = operands[0].shape[0], n = operands[0].shape[1], m = operands[1].shape[1],
          operand = Dtypes(operands)](const Launch& launch) {
    const int64_t x_start = op.from.coordinate(launch.context.rank) * n;
    const int64_t y_start = op.to.coordinate(launch.context.rank) * m;
    // The columns of y that x holds.
    const int64_t first = std::clamp<int64_t>(x_start - y_start, 0, m);
    const int64_t last = std::clamp(std::min(x_start + n, op.whole) - y_start, first, m);
    for_ranges(launch.workers, rows, m, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        const Pointer y = operand(launch, 1) + row * m;
        if (!op.keeps) {
          y.fill(first, op.fill);
          (y + last).fill(m - last, op.fill);
        }
        if (first == last) continue;
        const Pointer x = operand(launch, 0) + (row * n + y_start + first - x_start);
        std::copy_n(x.address, (last - first) * size_of(y.dtype), (y + first).address);
      }
    });
  };
}

}  // namespace ppl::cpu
