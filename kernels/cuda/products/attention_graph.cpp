// cuDNN matches these graphs as patterns, so even an op that changes no number must stay.
// Its axes are [batch, heads, seq, d], whatever their order in memory.

#include "kernels/cuda/products/attention_graph.h"

#include <limits>
#include <utility>

namespace ppl::cuda::products {
namespace {

using Axes = CudnnGraph::Axes;
using Kind = CudnnGraph::Kind;
using Storage = CudnnGraph::Storage;
using Value = CudnnGraph::Value;

constexpr cudnnDataType_t fp32 = CUDNN_DATA_FLOAT;
constexpr cudnnDataType_t bf16 = CUDNN_DATA_BFLOAT16;

Value packed(const Axes& shape, cudnnDataType_t type = fp32) {
  return {type, shape, {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1}};
}

Value transposed(Value value) {
  std::swap(value.shape[2], value.shape[3]);
  std::swap(value.strides[2], value.strides[3]);
  return value;
}

class Builder {
 public:
  Builder(const AttentionProblem& problem, const CudnnSizes& sizes)
      : problem_(problem), sizes_(sizes) {}

  AttentionGraph forward() && {
    const int q = operand(Role::q);
    const int scores = mask(scaled(matmul(q, transposed_operand(Role::k))));
    const int peak = reduce(CUDNN_REDUCE_TENSOR_MAX, scores, add(for_each(1)));
    const int terms = map(CUDNN_POINTWISE_EXP, {map(CUDNN_POINTWISE_SUB, {scores, peak})});
    const int total = reduce(CUDNN_REDUCE_TENSOR_ADD, terms, add(for_each(1)));
    const int log_total = map(CUDNN_POINTWISE_LOG, {total});
    map(CUDNN_POINTWISE_ADD, {peak, log_total}, stored(for_each(1), Role::logsumexp));
    const int weights =
        map(CUDNN_POINTWISE_DIV, {terms, total}, add(for_each(problem_.keys, bf16)));
    const int v = operand(Role::v);
    matmul(weights, v, operand(Role::y));
    return std::move(result_);
  }

  AttentionGraph backward() && {
    const int q = operand(Role::q);
    const int k_transposed = transposed_operand(Role::k);
    const int dy = operand(Role::dy);

    const int products = map(CUDNN_POINTWISE_MUL, {dy, operand(Role::y)});
    const int sums = reduce(CUDNN_REDUCE_TENSOR_ADD, products, add(for_each(1)));
    const int one = constant(1);  // Dropout's factor.
    const int row_dots =
        map(CUDNN_POINTWISE_MUL, {sums, one}, stored(for_each(1), sizes_.row_dots));

    const int scores = scaled(matmul(q, k_transposed));
    const int shifted = map(CUDNN_POINTWISE_SUB, {scores, stored(for_each(1), Role::logsumexp)});
    const int weights = map(CUDNN_POINTWISE_EXP, {mask(shifted)});
    sum_over_queries(weights, dy, Role::dv);

    const int dweights = matmul(dy, transposed_operand(Role::v));
    const int centered = map(CUDNN_POINTWISE_SUB, {dweights, row_dots});
    const int dscores = scaled(map(CUDNN_POINTWISE_MUL, {centered, weights}));
    sum_over_queries(dscores, q, Role::dk);

    // It is this fp32 sum, and no flag, that lets cuDNN add to dq with atomics.
    const int k = transpose(k_transposed, fp32);
    if (problem_.deterministic) {
      matmul(dscores, k, operand(Role::dq));
    } else {
      const int sum = matmul(dscores, k, stored(for_each(problem_.d), sizes_.dq_sum));
      map(CUDNN_POINTWISE_IDENTITY, {sum}, operand(Role::dq));
    }
    return std::move(result_);
  }

 private:
  int64_t heads() const { return sizes_.kv_heads * problem_.group(); }

  // So many elements for each query.
  Value for_each(int64_t elements, cudnnDataType_t type = fp32) const {
    return packed({sizes_.batch, heads(), problem_.seq, elements}, type);
  }

  Value slice_of(Role role) const {
    const Tensor& tensor = problem_.tensor(role);
    const int64_t count = tensor.shape[2] / problem_.kv_heads * sizes_.kv_heads;
    Value value{bf16,
                {sizes_.batch, count, tensor.shape[1], tensor.shape[3]},
                {tensor.strides[0], tensor.strides[2], tensor.strides[1], 1}};
    // The stride of an axis of extent 1 means nothing, but cuDNN reads it.
    if (tensor.shape[2] == 1) value.strides[1] = tensor.shape[3];
    if (tensor.shape[0] == 1) {
      value.strides[0] =
          std::max(value.strides[1] * tensor.shape[2], value.strides[2] * tensor.shape[1]);
    }
    return value;
  }

  int add(const Value& value) {
    result_.graph.values.push_back(value);
    return static_cast<int>(result_.graph.values.size()) - 1;
  }

  int stored(Value value, AttentionGraph::Source source) {
    value.storage = std::holds_alternative<float>(source) ? Storage::host : Storage::device;
    result_.sources.push_back(source);
    return add(value);
  }

  int operand(Role role) { return stored(slice_of(role), role); }
  int transposed_operand(Role role) { return stored(transposed(slice_of(role)), role); }
  int constant(float x) { return stored(packed({1, 1, 1, 1}), x); }

  int add(const CudnnGraph::Op& op) { return result_.graph.ops.emplace_back(op).output; }

  int map(cudnnPointwiseMode_t mode, const std::vector<int>& inputs, int output) {
    return add({Kind::pointwise, inputs, output, mode});
  }

  int map(cudnnPointwiseMode_t mode, const std::vector<int>& inputs) {
    return map(mode, inputs, add(packed(result_.graph.values[inputs[0]].shape)));
  }

  int reduce(cudnnReduceTensorOp_t mode, int x, int output) {
    return add({Kind::reduction, {x}, output, mode});
  }

  int matmul(int a, int b, int output) { return add({Kind::matmul, {a, b}, output}); }
  int matmul(int a, int b) { return matmul(a, b, add(for_each(problem_.keys))); }

  int transpose(int x, cudnnDataType_t type) {
    const Value turned = transposed(result_.graph.values[x]);
    return add({Kind::reshape, {x}, add(Value{type, turned.shape, turned.strides})});
  }

  int scaled(int x) {
    if (scale_ < 0) scale_ = constant(problem_.by.scale);
    return map(CUDNN_POINTWISE_MUL, {x, scale_});
  }

  int index(int x, int64_t axis) {
    const int output = add(for_each(problem_.seq, CUDNN_DATA_INT32));
    return add({Kind::pointwise, {x}, output, CUDNN_POINTWISE_GEN_INDEX, fp32, axis});
  }

  int mask(int scores) {
    if (!problem_.by.causal) return scores;
    const int query = index(scores, 2);
    const int key = index(scores, 3);
    const int visible = add(for_each(problem_.seq, CUDNN_DATA_BOOLEAN));
    add({Kind::pointwise, {query, key}, visible, CUDNN_POINTWISE_CMP_GE, CUDNN_DATA_BOOLEAN});
    const int hidden = constant(-std::numeric_limits<float>::infinity());
    return map(CUDNN_POINTWISE_BINARY_SELECT, {scores, hidden, visible});
  }

  // gradient = factors^T rows, added up over each group of query heads.
  void sum_over_queries(int factors, int rows, Role gradient) {
    const int turned = transpose(factors, bf16);
    if (problem_.group() == 1) {
      matmul(turned, rows, operand(gradient));
    } else {
      const int by_head = matmul(
          turned, rows,
          add(packed({sizes_.batch, heads(), problem_.keys, problem_.head_size(gradient)}, bf16)));
      reduce(CUDNN_REDUCE_TENSOR_ADD, by_head, operand(gradient));
    }
  }

  const AttentionProblem& problem_;
  const CudnnSizes& sizes_;
  AttentionGraph result_;
  int scale_ = -1;
};

}  // namespace

AttentionGraph attention_graph(const AttentionProblem& problem, const CudnnSizes& sizes) {
  return problem.backward ? Builder(problem, sizes).backward() : Builder(problem, sizes).forward();
}

}  // namespace ppl::cuda::products
