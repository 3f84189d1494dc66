#include <array>
#include <cmath>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"
#include "kernels/philox.h"

namespace ppl::ops {
namespace {

using kernel::Arithmetic;

// Each element of the result depends on one of each input.
Results by_element(Partitioner& p, const Node& node) {
  return p.map(node, std::vector(node.inputs.size(), leading_axes(node.inputs[0])));
}

Gradients arithmetic_gradient(Builder& b, const Backward& call) {
  const Value& dy = call.dy();
  switch (call.node.operation<kernel::Binary>().operation) {
    case Arithmetic::add: return {dy, dy};
    case Arithmetic::subtract: return {dy, scale(b, dy, -1)};
    case Arithmetic::multiply:
    case Arithmetic::multiply_no_nan:
      return {arithmetic(b, Arithmetic::multiply, dy, call.input(1), call.wanted[0]),
              arithmetic(b, Arithmetic::multiply, dy, call.input(0), call.wanted[1])};
    case Arithmetic::divide: break;
  }
  // d(x / y) = dx / y - dy * (x / y) / y
  const Value dx = arithmetic(b, Arithmetic::divide, dy, call.input(1), call.wanted[0]);
  const Value product = arithmetic(b, Arithmetic::multiply, dx, call.outputs[0], call.wanted[1]);
  return {dx, scale(b, product, -1)};
}

// In the order of kernel::Arithmetic.
const std::array<Op, 5> arithmetic_ops{{
    {.name = "add", .gradient = arithmetic_gradient, .layout = by_element},
    {.name = "subtract", .gradient = arithmetic_gradient, .layout = by_element},
    {.name = "multiply", .gradient = arithmetic_gradient, .layout = by_element},
    {.name = "divide", .gradient = arithmetic_gradient, .layout = by_element},
    {.name = "multiply", .gradient = arithmetic_gradient, .layout = by_element},
}};

Gradients scale_gradient(Builder& b, const Backward& call) {
  const float factor = call.node.operation<kernel::Scale>().factor;
  return {factor == 1 ? call.dy() : scale(b, call.dy(), factor)};
}

const Op scale_op{.name = "scale", .gradient = scale_gradient, .layout = by_element};

const Op function_grad_op{.name = "function_grad"};

Gradients function_gradient(Builder& b, const Backward& call) {
  const kernel::UnaryGrad grad{call.node.operation<kernel::Unary>().function};
  const Value& x = call.input(0);
  return {b.add(function_grad_op, grad, {call.dy(), x}, *call.wanted[0], x.shape())};
}

// In the order of kernel::Function. Both forms of GELU are `gelu`, as in Paddle.
const std::array<Op, 10> function_ops{{
    {.name = "exp", .gradient = function_gradient, .layout = by_element},
    {.name = "log", .gradient = function_gradient, .layout = by_element},
    {.name = "sqrt", .gradient = function_gradient, .layout = by_element},
    {.name = "rsqrt", .gradient = function_gradient, .layout = by_element},
    {.name = "tanh", .gradient = function_gradient, .layout = by_element},
    {.name = "sigmoid", .gradient = function_gradient, .layout = by_element},
    {.name = "relu", .gradient = function_gradient, .layout = by_element},
    {.name = "silu", .gradient = function_gradient, .layout = by_element},
    {.name = "gelu", .gradient = function_gradient, .layout = by_element},
    {.name = "gelu", .gradient = function_gradient, .layout = by_element},
}};

const Op swiglu_grad_op{.name = "swiglu_grad"};

Gradients swiglu_gradient(Builder& b, const Backward& call) {
  const Value& gate = call.input(0);
  const Value& up = call.input(1);
  const Value dgate =
      b.add(swiglu_grad_op, kernel::SwigluGrad{}, {call.dy(), gate, up},
            {b.tensor(gate.dtype(), gate.shape()), b.tensor(up.dtype(), up.shape())});
  return {dgate, b.graph.output(dgate.node, 1)};
}

const Op swiglu_op{.name = "swiglu", .gradient = swiglu_gradient, .layout = by_element};

// The mask is drawn again, so nothing is kept for it.
Gradients dropout_gradient(Builder& b, const Backward& call) {
  const Value dy = dense(b, call.dy());
  return {b.add(*call.node.op, call.node.attributes, {dy}, dy.dtype(), dy.shape())};
}

// A rank draws its own slice of the whole tensor's mask.
Results dropout_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const std::optional<Slice> slice = p.layout(x).flatten(x.shape());
  if (!slice) return {};
  auto operation = node.operation<kernel::Dropout>();
  operation.mask.slice = *slice;
  const Value own = dense(p.b, p.get(x));
  return {{p.b.add(*node.op, operation, {own}, own.dtype(), own.shape()), p.layout(x)}};
}

const Op dropout_op{
    .name = "dropout", .gradient = dropout_gradient, .layout = dropout_layout, .transparent = true};

DType wider(const Value& x, const Value& y) {
  return x.dtype() == y.dtype() ? x.dtype() : DType::f32;
}

Value affine(Builder& b, const Value& x, double factor, double offset) {
  b.need_floats("scale", x);
  const kernel::Scale operation{static_cast<float>(factor), static_cast<float>(offset)};
  if (!std::isfinite(operation.factor) || !std::isfinite(operation.offset)) {
    throw b.error("this number is too large for a tensor, whose arithmetic is fp32");
  }
  return b.add(scale_op, operation, {x}, x.dtype(), x.shape());
}

}  // namespace

Value arithmetic(Builder& b, Arithmetic operation, const Value& x, const Value& y,
                 std::optional<DType> dtype) {
  const Op& op = arithmetic_ops[static_cast<size_t>(operation)];
  b.need_floats(op.name, x);
  b.need_floats(op.name, y);
  const std::optional<Shape> shape = common_shape(x.shape(), y.shape());
  if (!shape) {
    throw b.error("can't {} tensors of shapes {} and {}", op.name, describe(x.shape()),
                  describe(y.shape()));
  }
  return b.add(op, kernel::Binary{operation}, {broadcast(b, x, *shape), broadcast(b, y, *shape)},
               dtype.value_or(wider(x, y)), *shape);
}

Value scale(Builder& b, const Value& x, double factor) { return affine(b, x, factor, 0); }

Value shift(Builder& b, const Value& x, double offset) { return affine(b, x, 1, offset); }

Value apply(Builder& b, kernel::Function function, const Value& x) {
  const Op& op = function_ops[static_cast<size_t>(function)];
  b.need_floats(op.name, x);
  return b.add(op, kernel::Unary{function}, {x}, x.dtype(), x.shape());
}

Value swiglu(Builder& b, const Value& gate, const Value& up) {
  b.need_floats("swiglu", gate);
  b.need_floats("swiglu", up);
  if (gate.shape() != up.shape()) {
    throw b.error("`swiglu` takes tensors of one shape, but was given {} and {}",
                  describe(gate.shape()), describe(up.shape()));
  }
  return b.add(swiglu_op, kernel::Swiglu{}, {gate, up}, wider(gate, up), gate.shape());
}

kernel::Mask dropout_mask(Builder& b, const Op& op, const DropoutOptions& options) {
  const auto [rate, seed, shared] = options;
  if (rate < 0 || static_cast<float>(rate) >= 1) {
    throw b.error("a dropout rate is at least 0 and below 1, but this one is {}", rate);
  }
  return {.rate = static_cast<float>(rate),
          .key = random_stream(seed, b.next_name(op)).key,
          .shared = shared};
}

Value dropout(Builder& b, const Value& x, const DropoutOptions& options) {
  b.need_floats("dropout", x);
  const kernel::Dropout operation{dropout_mask(b, dropout_op, options)};
  return options.rate == 0 ? x : b.add(dropout_op, operation, {dense(b, x)}, x.dtype(), x.shape());
}

}  // namespace ppl::ops
