// RMSNorm and LayerNorm over the last axis.  x, y: [..., d]  weight, bias: [d]

#include <algorithm>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

const Op input_grad_op{.name = "norm_input_grad"};
const Op weight_grad_op{.name = "norm_weight_grad", .reduction = true};
const Op norm_bias_grad_op{.name = "norm_bias_grad", .reduction = true};

// The statistics are computed again from x, which is in cache anyway. Each gradient is a node, so
// that it can go to its own job, and `fuse` makes one kernel of those that stay together.
Gradients norm_gradient(Builder& b, const Backward& call) {
  using kernel::NormGrad;
  const kernel::Normalization by = call.node.operation<kernel::Norm>().by;
  const Value& x = call.input(0);
  const Value& weight = call.input(1);
  const std::vector inputs{dense(b, call.dy()), x, weight};
  Gradients gradients{
      b.add(input_grad_op, NormGrad{.by = by, .of_input = true}, inputs, x.dtype(), x.shape()),
      b.add(weight_grad_op, NormGrad{.by = by, .of_weight = true}, inputs, DType::f32,
            weight.shape())};
  if (by.centered) {
    gradients.emplace_back(b.add(norm_bias_grad_op, NormGrad{.by = by, .of_bias = true}, inputs,
                                 DType::f32, weight.shape()));
  }
  return gradients;
}

// Of rows that are split, only the sums of their squares travel.
Results split_rms_norm(Partitioner& p, const Node& node, const Split& split) {
  using kernel::Arithmetic;
  Builder& b = p.b;
  const Value& x = node.inputs[0];
  const Value own = p.get(x);
  const Value squares = sum(b, arithmetic(b, Arithmetic::multiply, own, own, DType::f32),
                            split.axis, split.axis, DType::f32);
  // Ranks that share a slice have equal terms.
  const double copies = static_cast<double>(p.group.size) / split.over.size;
  const Value mean =
      all_reduce(b, scale(b, squares, 1 / copies / static_cast<double>(x.shape().back())), p.group);
  const Value factor = vary(
      b, apply(b, kernel::Function::rsqrt, shift(b, mean, node.operation<kernel::Norm>().by.eps)),
      p.group);
  const Value weight = p.get(node.inputs[1], Layout::of({split.on(0)}));
  const Value normalized = arithmetic(b, Arithmetic::multiply, own, factor);
  return {{arithmetic(b, Arithmetic::multiply, normalized, weight, x.dtype()), p.layout(x)}};
}

Results norm_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  if (const std::vector<Split>& splits = p.layout(x).splits;
      splits.size() == 1 && splits[0].axis == x.axes() - 1 && !splits[0].ways_between_heads &&
      !node.operation<kernel::Norm>().by.centered) {
    return split_rms_norm(p, node, splits[0]);
  }
  // A row of padding has no variance.
  const auto pads = [&](const Split& split) { return split.pads(x.shape()); };
  if (node.operation<kernel::Norm>().by.eps == 0 && std::ranges::any_of(p.layout(x).splits, pads))
    return {};
  std::vector<Axes> axes(node.inputs.size(), {unsplit});
  axes[0] = leading_axes(node.inputs[0], 1);
  return p.map(node, axes);
}

const Op rms_norm_op{.name = "rms_norm", .gradient = norm_gradient, .layout = norm_layout};
const Op layer_norm_op{.name = "layer_norm", .gradient = norm_gradient, .layout = norm_layout};

}  // namespace

Value norm(Builder& b, const Value& x, const Value& weight, const std::optional<Value>& bias,
           double eps) {
  const Op& op = bias ? layer_norm_op : rms_norm_op;
  b.need_floats(op.name, x);
  b.need_axes(op.name, x, 1);
  if (eps < 0) throw b.error("a norm's `eps` can't be negative, but this one is {}", eps);
  std::vector inputs{dense(b, x)};
  const auto take = [&](std::string_view what, const Value& vector) {
    b.need_floats(op.name, vector);
    if (vector.shape() != Shape{x.shape().back()}) {
      throw b.error("`{}` of a tensor of shape {} takes a {} of shape [{}], but was given {}",
                    op.name, describe(x.shape()), what, x.shape().back(), describe(vector.shape()));
    }
    inputs.push_back(dense(b, vector));
  };
  take("weight", weight);
  if (bias) take("bias", *bias);
  const kernel::Norm operation{{.centered = bias.has_value(), .eps = static_cast<float>(eps)}};
  return b.add(op, operation, inputs, x.dtype(), x.shape());
}

}  // namespace ppl::ops
