// Ops that move elements and compute nothing.

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

Gradients copy_gradient(Builder& /*b*/, const Backward& call) { return {call.dy()}; }

Gradients concat_gradient(Builder& b, const Backward& call) {
  const int axis = call.node.operation<kernel::Concat>().axis;
  Shape sizes;
  for (const Value& part : call.node.inputs) sizes.push_back(part.shape()[axis]);
  const std::vector<Value> parts = split(b, call.dy(), sizes, axis);
  return {parts.begin(), parts.end()};
}

Results copy_layout(Partitioner& p, const Node& node) {
  return p.map(node, {leading_axes(node.inputs[0])}, /*keeps_zeros=*/true);
}

Results concat_layout(Partitioner& p, const Node& node) {
  Axes axes = leading_axes(node.inputs[0]);
  axes[node.operation<kernel::Concat>().axis] = unsplit;
  return p.map(node, std::vector(node.inputs.size(), axes));
}

const Op copy_op{
    .name = "copy", .gradient = copy_gradient, .layout = copy_layout, .transparent = true};
const Op cast_op{
    .name = "cast", .gradient = copy_gradient, .layout = copy_layout, .transparent = true};
const Op integer_cast_op{.name = "cast", .layout = copy_layout};
const Op concat_op{.name = "concat", .gradient = concat_gradient, .layout = concat_layout};

}  // namespace

Value dense(Builder& b, const Value& x) {
  if (x.tensor.is_dense()) return x;
  return b.add(copy_op, kernel::copy(x.dtype()), {x}, x.dtype(), x.shape());
}

Value dense_rows(Builder& b, const Value& x) {
  return x.tensor.strides.back() == 1 ? x : dense(b, x);
}

Value cast(Builder& b, const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_float(x.dtype()) && is_float(dtype))
    return b.add(cast_op, kernel::copy(), {x}, dtype, x.shape());
  kernel::MapBuilder m;
  const kernel::Scalar y = m.convert(m.input(x.dtype()), is_float(dtype) ? DType::f32 : dtype);
  return b.add(integer_cast_op, m.finish({y}), {x}, dtype, x.shape());
}

Value concat(Builder& b, std::span<const Value> parts, int64_t axis) {
  if (parts.empty()) throw b.error("`concat` takes at least one tensor");
  if (parts.size() == 1) return parts[0];
  if (parts.size() >= max_operands) {
    const size_t half = parts.size() / 2;
    const std::vector halves{concat(b, parts.first(half), axis),
                             concat(b, parts.subspan(half), axis)};
    return concat(b, halves, axis);
  }

  const int along = b.axis("concat", parts[0], axis);
  DType dtype = parts[0].dtype();
  for (const Value& part : parts) dtype = promoted(dtype, part.dtype());
  Shape shape = parts[0].shape();
  int64_t extent = 0;
  std::vector<Value> inputs;
  for (const Value& part : parts) {
    if (part.axes() == parts[0].axes()) shape[along] = part.shape()[along];
    if (part.shape() != shape) {
      throw b.error("can't concatenate {} and {} along axis {}", describe(parts[0].shape()),
                    describe(part.shape()), axis);
    }
    extent += shape[along];
    inputs.push_back(cast(b, part, dtype));
  }
  shape[along] = extent;
  return b.add(concat_op, kernel::Concat{along}, inputs, dtype, shape);
}

}  // namespace ppl::ops
