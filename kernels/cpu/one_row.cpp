#include "kernels/cpu/one_row.h"

#include <cmath>

#include "kernels/cpu/simd/loops.h"
#include "kernels/visibility.h"

namespace ppl::cpu {
namespace {

class VectorProduct {
 public:
  VectorProduct(const kernel::Matmul& op, const Operands& operands)
      : op_(op),
        operand_(operands),
        result_(operands.size() - 1),
        a_stride_(operands[0].strides[1]),
        b_(operands[1]),
        x_(scratch.take(b_.shape[0])),
        sums_(scratch.take(b_.shape[1])),
        terms_(scratch.take(b_.shape[1])) {}

  void operator()(const Launch& launch) const {
    const int64_t k = b_.shape[0];
    const int64_t n = b_.shape[1];
    // Each thread takes one long stretch, which is what the processor fetches ahead best.
    const int64_t tasks = std::clamp<int64_t>(k * n / task_elements, 1, launch.workers.threads());
    const int64_t length = round_up(divide_up(n, tasks), kernel::Matmul::range_columns);
    launch.workers.run(divide_up(n, length), [&](int64_t task, int worker) {
      multiply(launch, scratch.share(launch, worker), task * length,
               std::min(length, n - task * length));
    });
  }

  Scratch scratch;

 private:
  void multiply(const Launch& launch, std::byte* share, int64_t first, int64_t columns) const {
    const int64_t k = b_.shape[0];
    auto* x = x_.in(share).as<float>();
    auto* sums = sums_.in(share).as<float>();
    const Pointer a = operand_(launch, 0);
    if (a_stride_ == 1) {
      elements_->copy(a, x, k);
    } else {
      for (int64_t i = 0; i < k; ++i) x[i] = a.get(i * a_stride_);
    }
    const Pointer b = operand_(launch, 1) + first * b_.strides[1];
    auto* terms = terms_.in(share).as<float>();
    const bool by_dots = b_.strides[0] == 1;
    // A long sum is taken in blocks, so that a large term doesn't swallow all the later ones. A dot
    // product has a sum in each lane of a vector.
    const int64_t block = by_dots ? 4096 : 512;
    for (int64_t start = 0; start < k; start += block) {
      const int64_t depth = std::min(block, k - start);
      const Pointer rows = b + start * b_.strides[0];
      float* into = start == 0 ? sums : terms;
      if (by_dots) {
        rows_->dots(x + start, {rows, b_.strides[1]}, columns, depth, into);
      } else {
        std::fill_n(into, columns, 0.F);
        rows_->add_rows(x + start, {rows, b_.strides[0]}, depth, columns, into);
      }
      if (start > 0) elements_->binary(kernel::Arithmetic::add, sums, terms, sums, columns);
    }
    const Pointer c = operand_(launch, result_) + first;
    if (!op_.accumulate && op_.epilogue == kernel::Epilogue::none)
      return elements_->copy(sums, c, columns);
    // The third operand is the bias, or else c itself.
    elements_->binary(kernel::Arithmetic::add, sums, operand_(launch, 2) + first, c, columns);
  }

  kernel::Matmul op_;
  Dtypes operand_;
  size_t result_;
  int64_t a_stride_;
  Tensor b_;
  Scratch::Buffer x_, sums_, terms_;
  const RowLoops* rows_ = &row_loops();
  const ElementLoops* elements_ = &element_loops();
};

class OneQuery {
 public:
  OneQuery(const kernel::Attention& op, const Operands& operands)
      : op_(op),
        operands_(operands),
        keys_(operands[k].shape[1]),
        heads_(operands[q].shape[2]),
        d_(operands[q].shape[3]),
        e_(operands[v].shape[3]),
        queries_(scratch.take(most_heads * d_)),
        scores_(scratch.take(most_heads * (keys_ + 1))),
        sums_(scratch.take(most_heads * e_)) {}

  void operator()(const Launch& launch) const {
    const Visibility visibility(op_.by, 1, keys_, launch.context.rank);
    const int32_t position = visibility.position_of(0);
    const auto* numbers = reinterpret_cast<const int32_t*>(launch.operands[documents]);
    const auto attend_all = [&](int64_t begin, int64_t end, int worker) {
      for (int64_t line = begin, heads = 0; line < end; line += heads) {
        const int64_t batch = line / heads_;
        heads = std::min({most_heads, end - line, heads_ - line % heads_});
        const Indices document =
            op_.by.isolated ? document_around(numbers + batch * keys_, visibility.keys(), position)
                            : visibility.all();
        attend(launch, scratch.share(launch, worker), batch, line % heads_, heads,
               visibility.keys_seen_from(position, document));
      }
    };
    const auto [first, end] = visibility.keys_seen_from(position, visibility.all());
    const int64_t lines = operands_[q].shape[0] * heads_;
    const int64_t tasks = std::clamp<int64_t>(lines * (end - first) * (d_ + e_) / 4 / task_elements,
                                              1, launch.workers.threads());
    launch.workers.run(tasks, [&](int64_t task, int worker) {
      attend_all(task * lines / tasks, (task + 1) * lines / tasks, worker);
    });
  }

  Scratch scratch;

 private:
  enum Operand : uint8_t { q, k, v, documents };

  // Neighbouring heads read the same keys, or ones that lie beside them. So several heads go
  // through the keys together, a block at a time.
  static constexpr int64_t most_heads = 8;
  static constexpr int64_t block = 32;

  Matrix head_of(const Launch& launch, size_t operand, int64_t batch, int64_t head) const {
    const Tensor& tensor = operands_[operand];
    const Pointer first{launch.operands[operand], tensor.dtype};
    return {first + (batch * tensor.strides[0] + head * tensor.strides[2]), tensor.strides[1]};
  }

  void attend(const Launch& launch, std::byte* share, int64_t batch, int64_t first_head,
              int64_t heads, Indices seen) const {
    const int64_t group = heads_ / operands_[k].shape[2];
    const int64_t count = seen.end - seen.first;
    const size_t y = operands_.size() - 2;
    const auto query = [&](int64_t i) { return queries_.in(share).as<float>() + i * d_; };
    const auto scores = [&](int64_t i) { return scores_.in(share).as<float>() + i * (count + 1); };
    const auto sums = [&](int64_t i) { return sums_.in(share).as<float>() + i * e_; };
    const auto for_blocks = [&](size_t operand, const auto& visit) {
      for (int64_t key = 0; key < count; key += block) {
        for (int64_t i = 0; i < heads; ++i) {
          const Matrix rows = head_of(launch, operand, batch, (first_head + i) / group);
          visit(i, scores(i) + key, rows.from(seen.first + key, 0), std::min(block, count - key));
        }
      }
    };

    for (int64_t i = 0; i < heads; ++i)
      elements_->copy(head_of(launch, q, batch, first_head + i).first, query(i), d_);
    for_blocks(k, [&](int64_t i, float* own, Matrix rows, int64_t n) {
      rows_->dots(query(i), rows, n, d_, own);
    });
    for (int64_t i = 0; i < heads; ++i) {
      if (op_.sinks)
        scores(i)[count] = reinterpret_cast<const float*>(launch.operands[y - 1])[first_head + i];
      reinterpret_cast<float*>(launch.operands[y + 1])[batch * heads_ + first_head + i] =
          weigh(scores(i), count);
    }
    std::fill_n(sums(0), heads * e_, 0.F);
    for_blocks(v, [&](int64_t i, float* own, Matrix rows, int64_t n) {
      rows_->add_rows(own, rows, n, e_, sums(i));
    });
    for (int64_t i = 0; i < heads; ++i)
      elements_->copy(sums(i), head_of(launch, y, batch, first_head + i).first, e_);
  }

  // Turns the scores into weights, and returns their logsumexp. Any sink follows them.
  float weigh(float* scores, int64_t count) const {
    const kernel::AttentionOptions& by = op_.by;
    if (by.soft_cap > 0) tiles_->cap(scores, by.scale / by.soft_cap, count);
    const float scale = by.soft_cap > 0 ? by.soft_cap : by.scale;
    for (int64_t i = 0; i < count; ++i) scores[i] *= scale;
    const float logsumexp = rows_->log_sum_exp(scores, count + (op_.sinks ? 1 : 0));
    rows_->scaled_exp(scores, logsumexp, 1, scores, count);
    return logsumexp;
  }

  kernel::Attention op_;
  Operands operands_;
  int64_t keys_, heads_, d_, e_;
  Scratch::Buffer queries_, scores_, sums_;
  const RowLoops* rows_ = &row_loops();
  const TileLoops* tiles_ = &tile_loops();
  const ElementLoops* elements_ = &element_loops();
};

}  // namespace

bool has_one_row(const kernel::Matmul& op, const Operands& operands) {
  const Shape& a = operands[0].shape;
  return a.size() == 2 && a[0] == 1 && op.epilogue != kernel::Epilogue::gelu_grad;
}

Routine one_row_routine(const kernel::Matmul& op, const Operands& operands) {
  return VectorProduct(op, operands);
}

int64_t one_row_workspace(const Operands& operands, int threads) {
  return VectorProduct({}, operands).scratch.bytes(threads);
}

bool has_one_query(const kernel::Attention& op, const Operands& operands) {
  return operands[0].shape[1] == 1 && op.by.mask.rate == 0;
}

Routine one_query_routine(const kernel::Attention& op, const Operands& operands) {
  return OneQuery(op, operands);
}

int64_t one_query_workspace(const Operands& operands, int threads) {
  return OneQuery({}, operands).scratch.bytes(threads);
}

}  // namespace ppl::cpu
