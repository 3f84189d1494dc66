// Sums, and the ops that are built on a sum of exponentials along the last axis.

#include "interp/graph/ops.h"

namespace ppl::ops {
namespace {

using kernel::Arithmetic;

Shape without_last_axis(const Value& x) { return {x.shape().begin(), x.shape().end() - 1}; }

Gradients sum_gradient(Builder& b, const Backward& call) {
  const Shape& shape = call.input(0).shape();
  return {broadcast(b, reshape(b, call.dy(), {shape[0], 1, shape[2]}), shape)};
}

const Op sum_op{.name = "sum", .gradient = sum_gradient, .reduction = true};
const Op accumulate_op{.name = "accumulate", .reduction = true};

const Op softmax_grad_op{.name = "softmax_grad"};

Gradients softmax_gradient(Builder& b, const Backward& call) {
  const Value& y = call.outputs[0];
  return {b.add(softmax_grad_op, kernel::SoftmaxGrad{}, {dense(b, call.dy()), y}, y.dtype(),
                y.shape())};
}

const Op softmax_op{.name = "softmax", .gradient = softmax_gradient};

Gradients logsumexp_gradient(Builder& b, const Backward& call) {
  Shape column = call.dy().shape();
  column.push_back(1);
  return {arithmetic(b, Arithmetic::multiply, softmax(b, call.input(0)),
                     reshape(b, call.dy(), column), call.wanted[0])};
}

const Op logsumexp_op{.name = "logsumexp", .gradient = logsumexp_gradient};

const Op cross_entropy_grad_op{.name = "cross_entropy_grad"};

Gradients cross_entropy_gradient(Builder& b, const Backward& call) {
  const Value& logits = call.input(0);
  return {b.add(cross_entropy_grad_op, kernel::CrossEntropyGrad{},
                {dense(b, call.dy()), logits, call.input(1), call.outputs[1]}, logits.dtype(),
                logits.shape()),
          std::nullopt};
}

const Op cross_entropy_op{.name = "cross_entropy", .gradient = cross_entropy_gradient};

}  // namespace

Value sum(Builder& b, const Value& x, int first, int last, DType dtype) {
  b.need_floats("sum", x);
  Shape shape = x.shape();
  Shape folded{1, 1, 1};  // The axes before, within and after the sum.
  for (int axis = 0; axis < x.axes(); ++axis) {
    folded[axis < first ? 0 : axis <= last ? 1 : 2] *= shape[axis];
    if (axis >= first && axis <= last) shape[axis] = 1;
  }
  return b.add(sum_op, kernel::Sum{}, {reshape(b, dense(b, x), folded)}, dtype, shape);
}

void accumulate(Builder& b, const Value& x, WeightId weight) {
  const Shape shape = weight == no_id ? Shape{} : x.shape();
  const Value rows = reshape(b, dense(b, x), {1, -1, count_elements(shape)});
  const NodeId node =
      b.add(accumulate_op, kernel::Sum{.accumulate = true}, {rows}, DType::f32, shape).node;
  b.graph.nodes[node].accumulator = static_cast<int32_t>(b.graph.accumulators.size());
  b.graph.accumulators.push_back(weight);
}

Value softmax(Builder& b, const Value& x) {
  b.need_floats("softmax", x);
  b.need_axes("softmax", x, 1);
  return b.add(softmax_op, kernel::Softmax{}, {dense(b, x)}, x.dtype(), x.shape());
}

Value logsumexp(Builder& b, const Value& x) {
  b.need_floats("logsumexp", x);
  b.need_axes("logsumexp", x, 1);
  return b.add(logsumexp_op, kernel::LogSumExp{}, {dense(b, x)}, DType::f32, without_last_axis(x));
}

Value cross_entropy(Builder& b, const Value& logits, const Value& targets) {
  b.need_floats("cross_entropy", logits);
  b.need_axes("cross_entropy", logits, 1);
  if (without_last_axis(logits) != targets.shape()) {
    throw b.error("logits of shape {} don't go with targets of shape {}", describe(logits.shape()),
                  describe(targets.shape()));
  }
  need_ids_below(b, "cross_entropy", targets, logits.shape().back());
  const Tensor each = b.tensor(DType::f32, targets.shape());
  return b.add(cross_entropy_op, kernel::CrossEntropy{}, {dense(b, logits), dense(b, targets)},
               {each, each});
}

}  // namespace ppl::ops
