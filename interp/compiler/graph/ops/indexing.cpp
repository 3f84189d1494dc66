// Ops that find indices along an axis, or that follow them.

#include <limits>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

Results top_k_layout(Partitioner& p, const Node& node) {
  return p.map(node, {leading_axes(node.inputs[0], 1)});
}

const Op top_k_op{.name = "top_k", .layout = top_k_layout, .chooses = true};

// It touches only the elements that the indices name.
double take_bytes(const Node& node) {
  return static_cast<double>(node.inputs[1].tensor.bytes() + 2 * node.outputs[0].bytes());
}

const Op take_grad_op{.name = "take_grad"};

Gradients take_gradient(Builder& b, const Backward& call) {
  const kernel::TakeGrad operation{call.node.operation<kernel::Take>().axis};
  return {b.add(take_grad_op, operation, {dense(b, call.dy()), call.input(1)}, DType::f32,
                call.input(0).shape()),
          std::nullopt};
}

Results take_layout(Partitioner& p, const Node& node) {
  Axes axes = leading_axes(node.inputs[0]);
  axes[node.operation<kernel::Take>().axis] = unsplit;
  return p.map(node, {axes, axes}, /*keeps_zeros=*/true);
}

const Op take_op{
    .name = "take", .gradient = take_gradient, .layout = take_layout, .bytes = take_bytes};

}  // namespace

Value top_k(Builder& b, std::string_view op, const Value& x, int64_t k, bool largest) {
  b.need_axes(op, x, 1);
  Shape shape = x.shape();
  if (k < 1 || k > shape.back())
    throw b.error("`{}` can't choose {} of {} elements", op, k, shape.back());
  if (shape.back() > std::numeric_limits<int32_t>::max())
    throw b.error("`{}` gives indices in int32, but this axis has {} elements", op, shape.back());
  shape.back() = k;
  return b.add(top_k_op, kernel::TopK{largest}, {dense(b, x)}, DType::i32, shape);
}

Value take(Builder& b, const Value& x, const Value& indices, int64_t axis) {
  const int along = b.axis("take", x, axis);
  const auto with_extent = [&](Shape shape, int64_t extent) {
    shape[along] = extent;
    return shape;
  };
  const std::optional<Shape> others =
      indices.axes() == x.axes()
          ? common_shape(with_extent(x.shape(), 1), with_extent(indices.shape(), 1))
          : std::nullopt;
  if (!others) {
    throw b
        .error("`take` can't follow indices of shape {} along axis {} of {}",
               describe(indices.shape()), axis, describe(x.shape()))
        .note("they have one axis, or as many as the tensor, of which the others broadcast");
  }
  need_ids_below(b, "take", indices, x.shape()[along]);
  const auto whole = [&](const Value& operand) {
    return dense(b, broadcast(b, operand, with_extent(*others, operand.shape()[along])));
  };
  return b.add(take_op, kernel::Take{along}, {whole(x), whole(indices)}, x.dtype(),
               with_extent(*others, indices.shape()[along]));
}

}  // namespace ppl::ops
