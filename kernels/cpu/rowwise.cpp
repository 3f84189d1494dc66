// Kernels that treat each row along the last axis on its own.

#include <cmath>
#include <optional>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

namespace ppl::cpu {
namespace {

// One row of a launch.
struct Row {
  const Launch& launch;
  const Dtypes& dtypes;
  int64_t index;
  int64_t n;
  int worker;

  Pointer whole(size_t operand) const { return dtypes(launch, operand); }

  // The row in an operand [..., n].
  Pointer of(size_t operand) const { return whole(operand) + index * n; }

  // The row's one element in an operand [...].
  template <class T>
  T& element(size_t operand) const {
    return whole(operand).as<T>()[index];
  }

  // The row's id in an operand [...], counted from the start of a part of `count`, if it is there.
  std::optional<int64_t> id(size_t operand, kernel::Vocabulary part, int64_t count) const {
    const int64_t local = element<int32_t>(operand) - part.first_id(launch.context, count);
    return local >= 0 && local < count ? std::optional(local) : std::nullopt;
  }
};

// The Routine that calls body(loops, row) for each row of `tensor`.
template <class Body>
Routine for_rows(const Operands& operands, const Tensor& tensor, Body body) {
  const int64_t n = tensor.shape.back();
  return [body, n, rows = tensor.elements() / n, dtypes = Dtypes(operands),
          &loops = row_loops()](const Launch& launch) {
    for_ranges(launch.workers, rows, n, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t row = begin; row < end; ++row) body(loops, Row{launch, dtypes, row, n, worker});
    });
  };
}

// The exponentials wait here in fp32 for their total, so that they are rounded once.
Scratch softmax_scratch(const Operands& operands) {
  Scratch scratch;
  scratch.take(operands[0].shape.back());
  return scratch;
}

}  // namespace

Routine routine(const kernel::Softmax& /*op*/, const Operands& operands) {
  const Scratch scratch = softmax_scratch(operands);
  return for_rows(operands, operands[0], [scratch](const RowLoops& loops, const Row& row) {
    auto* exponentials = reinterpret_cast<float*>(scratch.share(row.launch, row.worker));
    loops.softmax(row.of(0), row.of(1), exponentials, row.n);
  });
}

int64_t workspace(const kernel::Softmax& /*op*/, const Operands& operands, int threads) {
  return softmax_scratch(operands).bytes(threads);
}

Routine routine(const kernel::SoftmaxGrad& /*op*/, const Operands& operands) {
  return for_rows(operands, operands[0], [](const RowLoops& loops, const Row& row) {
    loops.softmax_grad(row.of(0), row.of(1), row.of(2), row.n);
  });
}

Routine routine(const kernel::LogSumExp& /*op*/, const Operands& operands) {
  return for_rows(operands, operands[0], [](const RowLoops& loops, const Row& row) {
    row.element<float>(1) = loops.log_sum_exp(row.of(0), row.n);
  });
}

Routine routine(const kernel::CrossEntropy& op, const Operands& operands) {
  return for_rows(operands, operands[0], [op](const RowLoops& loops, const Row& row) {
    const Pointer logits = row.of(0);
    const float logsumexp = loops.log_sum_exp(logits, row.n);
    const std::optional<int64_t> target = row.id(1, op.part, row.n);
    const float picked = target ? logits.get(*target) : 0;
    row.element<float>(2) = op.part.over.size > 1 ? picked : logsumexp - picked;
    row.element<float>(3) = logsumexp;
  });
}

Routine routine(const kernel::CrossEntropyGrad& op, const Operands& operands) {
  return for_rows(operands, operands[1], [op](const RowLoops& loops, const Row& row) {
    const float dloss = row.element<float>(0);
    const Pointer logits = row.of(1);
    const std::optional<int64_t> target = row.id(2, op.part, row.n);
    const float logsumexp = row.element<float>(3);
    const Pointer dlogits = row.of(4);
    loops.scaled_exp(logits, logsumexp, dloss, dlogits, row.n);
    if (!target) return;
    // In double, since releases of glibc round the float form differently.
    const double below_one = std::expm1(double{logits.get(*target) - logsumexp});
    dlogits.set(*target, dloss * static_cast<float>(below_one));
  });
}

Routine routine(const kernel::Norm& op, const Operands& operands) {
  const size_t y = operands.size() - (op.adds ? 2 : 1);
  return for_rows(operands, operands[0],
                  [op, y, &elements = element_loops()](const RowLoops& loops, const Row& row) {
                    const Pointer x = row.of(op.adds ? y + 1 : 0);
                    if (op.adds)
                      elements.binary(kernel::Arithmetic::add, row.of(0), row.of(y - 1), x, row.n);
                    const Pointer bias = op.by.centered ? row.whole(2) : Pointer();
                    loops.norm(op.by, x, row.whole(1), bias, row.of(y), row.n);
                  });
}

Routine routine(const kernel::Embedding& op, const Operands& operands) {
  return for_rows(operands, operands[2],
                  [op, rows = operands[0].shape[0], &elements = element_loops()](
                      const RowLoops& /*loops*/, const Row& row) {
                    if (const std::optional<int64_t> id = row.id(1, op.part, rows)) {
                      elements.copy(row.whole(0) + *id * row.n, row.of(2), row.n);
                    } else {
                      row.of(2).fill(row.n, 0);
                    }
                  });
}

// A row here is all the heads of one token.
Routine routine(const kernel::Rope& op, const Operands& operands) {
  const Tensor& x = operands[0];
  const Tensor tokens = Tensor::dense(x.dtype, {x.shape[0] * x.shape[1], x.shape[2] * x.shape[3]});
  return for_rows(operands, tokens,
                  [op, x, &elements = element_loops()](const RowLoops& loops, const Row& row) {
                    const int64_t seq = x.shape[1];
                    const int64_t d = x.shape[3];
                    const Pointer from = row.whole(0) + (row.index / seq * x.strides[0] +
                                                         row.index % seq * x.strides[1]);
                    const Pointer angles = row.whole(2) + row.element<int32_t>(1) * d;
                    const Pointer to = row.of(3);
                    int64_t head = 0;
                    for (; head < x.shape[2] - op.copied_heads; ++head)
                      loops.rotate(op, from + head * x.strides[2], angles, to + head * d, d);
                    for (; head < x.shape[2]; ++head)
                      elements.copy(from + head * x.strides[2], to + head * d, d);
                  });
}

}  // namespace ppl::cpu
