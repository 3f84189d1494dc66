// Sums, and the ops that are built on a sum of exponentials along the last axis.

#include <limits>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

using kernel::Arithmetic;

Shape without_last_axis(const Value& x) { return {x.shape().begin(), x.shape().end() - 1}; }

Gradients sum_gradient(Builder& b, const Backward& call) {
  const Shape& shape = call.input(0).shape();
  return {broadcast(b, reshape(b, call.dy(), {shape[0], 1, shape[2]}), shape)};
}

Results sum_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const Tensor& y = node.outputs[0];
  const Layout& layout = p.layout(x);
  const auto add_sum = [&](const Shape& shape) {
    const Value own = dense(p.b, fill_padding(p.b, p.get(x), x.shape(), layout, 0));
    return p.b.add(*node.op, node.attributes, {own}, y.dtype, shape);
  };
  if (const Split* summed = layout.split_on(1)) {
    if (summed->over != p.group) return {};
    return {{all_reduce(p.b, add_sum(y.shape), summed->over), {}}};
  }
  const std::optional<Layout> kept = reshaped(layout, {x.shape()[0], 1, x.shape()[2]}, y.shape);
  if (!kept) return {};
  return {{add_sum(kept->local_shape(y.shape)), *kept}};
}

Results by_row(Partitioner& p, const Node& node) {
  return p.map(node, {leading_axes(node.inputs[0], 1)});
}

// The split, if x's only one splits its rows over the whole group.
const Split* split_through_rows(const Partitioner& p, const Value& x) {
  const Split* split = p.layout(x).split_on(x.axes() - 1);
  return split && split->parts == 1 && split->over == p.group ? split : nullptr;
}

// Padding must not count in a sum of exponentials.
Value own_exponents(Partitioner& p, const Value& x) {
  return dense(p.b, fill_padding(p.b, p.get(x), x.shape(), p.layout(x),
                                 -std::numeric_limits<float>::infinity()));
}

// The logsumexp of whole rows, from those of the ranks' slices.
Value join_logsumexps(Builder& b, const Value& own, MeshAxis over) {
  return reshape(b, logsumexp(b, transpose(b, all_gather(b, own, over))), own.shape());
}

const Op sum_op{.name = "sum", .gradient = sum_gradient, .layout = sum_layout, .reduction = true};
const Op accumulate_op{.name = "accumulate", .reduction = true};

const Op softmax_grad_op{.name = "softmax_grad"};

Gradients softmax_gradient(Builder& b, const Backward& call) {
  const Value& y = call.outputs[0];
  return {b.add(softmax_grad_op, kernel::SoftmaxGrad{}, {dense(b, call.dy()), y}, y.dtype(),
                y.shape())};
}

const Op softmax_op{.name = "softmax", .gradient = softmax_gradient, .layout = by_row};

Gradients logsumexp_gradient(Builder& b, const Backward& call) {
  Shape column = call.dy().shape();
  column.push_back(1);
  return {arithmetic(b, Arithmetic::multiply, softmax(b, call.input(0)),
                     reshape(b, call.dy(), column), call.wanted[0])};
}

// logsumexp, x -> logsumexp
// A slice's own softmax won't do for its gradient: the slice may be nothing but -inf.
Gradients split_logsumexp_gradient(Builder& b, const Backward& call) {
  Shape column = call.dy().shape();
  column.push_back(1);
  const Value exponents =
      arithmetic(b, Arithmetic::subtract, call.input(1), reshape(b, call.input(0), column));
  return {std::nullopt,
          arithmetic(b, Arithmetic::multiply, apply(b, kernel::Function::exp, exponents),
                     reshape(b, call.dy(), column), call.wanted[1])};
}

const Op split_logsumexp_op{
    .name = "split_logsumexp", .role = Role::view, .gradient = split_logsumexp_gradient};

Results logsumexp_layout(Partitioner& p, const Node& node) {
  const Split* split = split_through_rows(p, node.inputs[0]);
  if (!split) return by_row(p, node);
  const Value x = own_exponents(p, node.inputs[0]);
  const Value sums = join_logsumexps(p.b, logsumexp(p.b, stop_gradient(p.b, x)), split->over);
  return {{p.b.add(split_logsumexp_op, {}, {sums, x}, {sums.tensor}), {}}};
}

const Op logsumexp_op{
    .name = "logsumexp", .gradient = logsumexp_gradient, .layout = logsumexp_layout};

const Op cross_entropy_grad_op{.name = "cross_entropy_grad"};

Value logits_gradient(Builder& b, const Backward& call, const Value& logits, const Value& targets,
                      const Value& logsumexp) {
  const kernel::CrossEntropyGrad operation{call.node.operation<kernel::CrossEntropy>().part};
  return b.add(cross_entropy_grad_op, operation, {dense(b, call.dy()), logits, targets, logsumexp},
               logits.dtype(), logits.shape());
}

Gradients cross_entropy_gradient(Builder& b, const Backward& call) {
  return {logits_gradient(b, call, call.input(0), call.input(1), call.outputs[1]), std::nullopt};
}

// losses, logits, targets, logsumexp -> losses
// Given the whole rows' logsumexp, each rank has the gradient of its own logits.
Gradients split_loss_gradient(Builder& b, const Backward& call) {
  return {std::nullopt, logits_gradient(b, call, call.input(1), call.input(2), call.input(3)),
          std::nullopt, std::nullopt};
}

const Op split_loss_op{.name = "split_loss", .role = Role::view, .gradient = split_loss_gradient};

// With a split vocabulary only two numbers travel for each token, and the logits never do.
Results cross_entropy_layout(Partitioner& p, const Node& node) {
  const Split* split = split_through_rows(p, node.inputs[0]);
  if (!split) return p.map(node, {leading_axes(node.inputs[0], 1), leading_axes(node.inputs[1])});
  Builder& b = p.b;
  const Value logits = own_exponents(p, node.inputs[0]);
  const Value targets = p.get(node.inputs[1], Layout::of({}));
  const kernel::CrossEntropy operation{{split->over}};
  const Value picked =
      b.add(*node.op, operation, {stop_gradient(b, logits), targets}, node.outputs);
  const Value sums = join_logsumexps(b, b.graph.output(picked.node, 1), split->over);
  const Value losses =
      arithmetic(b, Arithmetic::subtract, sums, all_reduce(b, picked, split->over));
  return {{b.add(split_loss_op, operation, {losses, logits, targets, sums}, {losses.tensor}), {}}};
}

const Op cross_entropy_op{
    .name = "cross_entropy", .gradient = cross_entropy_gradient, .layout = cross_entropy_layout};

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

void accumulate(Builder& b, const Value& x, VariableId accumulator, const Shape& shape) {
  const Value rows = reshape(b, dense(b, x), {1, -1, count_elements(shape)});
  b.add(accumulate_op, kernel::Sum{.accumulate = true}, {rows}, DType::f32, shape);
  b.graph.nodes.back().accumulator = accumulator;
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
