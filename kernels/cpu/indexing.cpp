// Kernels that find indices, or that follow them.

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/cpu/routines.h"
#include "kernels/ranking.h"

namespace ppl::cpu {

Routine routine(const kernel::TopK& op, const Operands& operands) {
  const Tensor& rows = operands[0];
  return [op, n = rows.shape.back(), k = operands[1].shape.back(), elements = rows.elements(),
          operand = Dtypes(operands)](const Launch& launch) {
    for_ranges(launch.workers, elements / n, n, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        const Pointer x = operand(launch, 0) + row * n;
        const auto key = [&](int32_t i) {
          return ranking_key(std::bit_cast<uint32_t>(x.get(i)), is_float(x.dtype), op.largest, i);
        };
        int32_t* best = operand(launch, 1).as<int32_t>() + row * k;
        // A heap of the best so far, with the worst of them on top.
        const auto is_better = [&](int32_t a, int32_t b) { return key(a) > key(b); };
        std::iota(best, best + k, 0);
        std::make_heap(best, best + k, is_better);
        uint64_t worst = key(best[0]);
        for (auto i = static_cast<int32_t>(k); i < n; ++i) {
          if (key(i) < worst) continue;
          std::pop_heap(best, best + k, is_better);
          best[k - 1] = i;
          std::push_heap(best, best + k, is_better);
          worst = key(best[0]);
        }
        std::sort_heap(best, best + k, is_better);
      }
    });
  };
}

Routine routine(const kernel::Take& op, const Operands& operands) {
  const Shape shape = folded_at(operands[1].shape, op.axis);
  return [n = operands[0].shape[op.axis], rows = shape[0] * shape[1], m = shape[1],
          inner = shape[2], operand = Dtypes(operands)](const Launch& launch) {
    for_ranges(launch.workers, rows, inner, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        const Pointer x = operand(launch, 0) + row / m * n * inner;
        const int32_t* indices = operand(launch, 1).as<int32_t>() + row * inner;
        const Pointer y = operand(launch, 2) + row * inner;
        for (int64_t i = 0; i < inner; ++i)
          y.set(i, indices[i] >= 0 && indices[i] < n ? x.get(indices[i] * inner + i) : 0);
      }
    });
  };
}

// A task owns whole slabs of dx, which gives each sum one order.
Routine routine(const kernel::TakeGrad& op, const Operands& operands) {
  const Shape shape = folded_at(operands[1].shape, op.axis);
  return [n = operands[2].shape[op.axis], outer = shape[0], m = shape[1], inner = shape[2],
          operand = Dtypes(operands)](const Launch& launch) {
    const Pointer dy = operand(launch, 0);
    const int32_t* indices = operand(launch, 1).as<int32_t>();
    for_ranges(launch.workers, outer, (n + m) * inner,
               [&](int64_t begin, int64_t end, int /*worker*/) {
                 for (int64_t slab = begin; slab < end; ++slab) {
                   float* dx = operand(launch, 2).as<float>() + slab * n * inner;
                   std::fill_n(dx, n * inner, 0.F);
                   for (int64_t i = slab * m * inner; i < (slab + 1) * m * inner; ++i) {
                     if (indices[i] >= 0 && indices[i] < n)
                       dx[indices[i] * inner + i % inner] += dy.get(i);
                   }
                 }
               });
  };
}

}  // namespace ppl::cpu
