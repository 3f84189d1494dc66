// Kernels that add rows together. Threads divide the columns, or groups of rows that the shape
// fixes, so each sum has one order.

#include <algorithm>
#include <array>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

namespace ppl::cpu {
namespace {

using kernel::Arithmetic;

// The columns that one task sums, in a buffer on its stack.
constexpr int64_t band_columns = 512;

// The terms that are added in fp32 before their sum joins one in fp64.
constexpr int64_t run_terms = 4096;

// x [outer, n, inner] -> y [outer, inner]
struct ColumnSums {
  int64_t outer, n, inner;
  bool accumulate;
  const ElementLoops* loops = &element_loops();

  void operator()(Workers& workers, Pointer x, Pointer y) const {
    const int64_t bands = divide_up(inner, band_columns);
    for_ranges(workers, outer * bands, n * std::min(inner, band_columns),
               [&](int64_t begin, int64_t end, int /*worker*/) {
                 for (int64_t task = begin; task < end; ++task) {
                   const int64_t slab = task / bands;
                   const int64_t column = task % bands * band_columns;
                   sum_band(x + (slab * n * inner + column), y + (slab * inner + column),
                            std::min(band_columns, inner - column));
                 }
               });
  }

  void sum_band(Pointer x, Pointer y, int64_t columns) const {
    alignas(64) std::array<float, band_columns> buffer;
    const Pointer sums = buffer.data();
    loops->copy(x, sums, columns);
    for (int64_t row = 1; row < n; ++row) {
      loops->binary(Arithmetic::add, sums, x + row * inner, sums, columns);
    }
    if (accumulate) {
      loops->binary(Arithmetic::add, y, sums, y, columns);
    } else {
      loops->copy(sums, y, columns);
    }
  }
};

// x [outer, n] -> y [outer]
Routine row_sums(const kernel::Sum& op, const Operands& operands) {
  return [op, rows = operands[0].shape[0], n = operands[0].shape[1], operand = Dtypes(operands),
          &loops = row_loops()](const Launch& launch) {
    const Pointer x = operand(launch, 0);
    const Pointer y = operand(launch, 1);
    for_ranges(launch.workers, rows, n, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        double total = 0;
        for (int64_t i = 0; i < n; i += run_terms) {
          total += loops.sum(x + (row * n + i), std::min(run_terms, n - i));
        }
        const auto sum = static_cast<float>(total);
        y.set(row, op.accumulate ? y.get(row) + sum : sum);
      }
    });
  };
}

// The groups of rows that a NormGrad's tasks take. Each keeps its own partial sums.
int64_t count_groups(const Tensor& x) {
  constexpr int64_t most = 64;
  return std::min({most, x.elements() / x.shape.back(), divide_up(x.elements(), task_elements)});
}

}  // namespace

Routine routine(const kernel::Sum& op, const Operands& operands) {
  const Shape& shape = operands[0].shape;
  if (shape[2] == 1) return row_sums(op, operands);
  return [sums = ColumnSums{shape[0], shape[1], shape[2], op.accumulate},
          operand = Dtypes(operands)](const Launch& launch) {
    sums(launch.workers, operand(launch, 0), operand(launch, 1));
  };
}

// The workspace holds the partial sums, as [sums, groups, d].
Routine routine(const kernel::NormGrad& op, const Operands& operands) {
  const int64_t d = operands[0].shape.back();
  const int64_t rows = operands[0].elements() / d;
  const int64_t groups = count_groups(operands[0]);
  const size_t first_sum = operands.size() - op.sums();
  return [=, sums = ColumnSums{1, groups, d, op.accumulate}, operand = Dtypes(operands),
          &loops = row_loops()](const Launch& launch) {
    const auto partial = [&](int64_t sum, int64_t group) {
      return reinterpret_cast<float*>(launch.workspace) + (sum * groups + group) * d;
    };
    launch.workers.run(groups, [&](int64_t group, int /*worker*/) {
      for (int sum = 0; sum < op.sums(); ++sum) std::fill_n(partial(sum, group), d, 0.F);
      NormGradRow at{.weight = operand(launch, 2),
                     .weight_sums = op.of_weight ? partial(0, group) : nullptr,
                     .bias_sums = op.of_bias ? partial(op.sums() - 1, group) : nullptr};
      for (int64_t row = group * rows / groups; row < (group + 1) * rows / groups; ++row) {
        at.dy = operand(launch, 0) + row * d;
        at.x = operand(launch, 1) + row * d;
        if (op.adds) at.addend = operand(launch, 3) + row * d;
        if (op.of_input) at.dx = operand(launch, first_sum - 1) + row * d;
        loops.norm_grad(op.by, at, d);
      }
    });
    for (int sum = 0; sum < op.sums(); ++sum)
      sums(launch.workers, partial(sum, 0), operand(launch, first_sum + sum));
  };
}

int64_t workspace(const kernel::NormGrad& op, const Operands& operands, int /*threads*/) {
  return op.sums() * count_groups(operands[0]) * operands[0].shape.back() * size_of(DType::f32);
}

// Each task owns a range of the table's rows, and picks its own out of all the ids.
Routine routine(const kernel::EmbeddingGrad& op, const Operands& operands) {
  const int64_t rows = operands[2].shape[0];
  const int64_t d = operands[2].shape[1];
  const int64_t tokens = operands[1].elements();
  const int64_t worthwhile = divide_up((tokens + (op.accumulate ? 0 : rows)) * d, task_elements);
  return [=, operand = Dtypes(operands), &loops = element_loops()](const Launch& launch) {
    const auto* ids = operand(launch, 1).as<int32_t>();
    auto* table = operand(launch, 2).as<float>();
    const int64_t first_id = op.part.first_id(launch.context, rows);
    const int64_t tasks = std::min<int64_t>(worthwhile, launch.workers.threads());
    launch.workers.run(tasks, [&](int64_t task, int /*worker*/) {
      const int64_t begin = task * rows / tasks;
      const int64_t end = (task + 1) * rows / tasks;
      if (!op.accumulate) std::fill(table + begin * d, table + end * d, 0.F);
      for (int64_t token = 0; token < tokens; ++token) {
        const int64_t id = ids[token] - first_id;
        if (id < begin || id >= end || ids[token] == op.padding_id) continue;
        float* row = table + id * d;
        loops.binary(Arithmetic::add, row, operand(launch, 0) + token * d, row, d);
      }
    });
  };
}

}  // namespace ppl::cpu
