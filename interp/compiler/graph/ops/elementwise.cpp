// Ops in which each result depends on one element of each input. Each is one kernel::Map, and
// `fuse` joins them, so a gradient rule may spend ops freely.

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"
#include "kernels/philox.h"

namespace ppl::ops {
namespace {

using kernel::Arithmetic;
using kernel::Comparison;
using kernel::Function;
using kernel::MapBuilder;
using kernel::Scalar;

Results by_element(Partitioner& p, const Node& node) {
  return p.map(node, std::vector(node.inputs.size(), leading_axes(node.inputs[0])));
}

constexpr Op elementwise_op(std::string_view name, decltype(Op::gradient) gradient = nullptr) {
  return {.name = name, .gradient = gradient, .layout = by_element};
}

// Broadcasts the inputs together. `verb` is for the error: "can't add tensors of shapes...".
Value add_map(Builder& b, const Op& op, std::string_view verb, const kernel::Map& map,
              std::vector<Value> inputs, DType dtype) {
  Shape shape = inputs[0].shape();
  for (const Value& x : inputs) {
    std::optional<Shape> common = common_shape(shape, x.shape());
    if (!common) {
      throw b.error("can't {} tensors of shapes {} and {}", verb, describe(shape),
                    describe(x.shape()));
    }
    shape = std::move(*common);
  }
  for (Value& x : inputs) x = broadcast(b, x, shape);
  return b.add(op, map, std::move(inputs), dtype, shape);
}

// The program's next input, as a float unless the op works on integers.
Scalar take_input(MapBuilder& m, const Value& x, DType dtype) {
  return m.convert(m.input(x.dtype()), is_float(dtype) ? DType::f32 : dtype);
}

DType floating(DType dtype) { return is_float(dtype) ? dtype : DType::f32; }

// An op that takes a number beside its tensor starts its program with that.
Scalar take_number(const Builder& b, MapBuilder& m, double number) {
  if (!std::isfinite(static_cast<float>(number)))
    throw b.error("this number is too large for a tensor, whose arithmetic is fp32");
  return m.constant(number);
}

const kernel::MapProgram& program_of(const Node& node) {
  return *node.operation<kernel::Map>().program;
}

float number_of(const Node& node) {
  return std::bit_cast<float>(program_of(node).instructions.front().word);
}

// The Arithmetic or the Function that ends the node's program.
template <typename Enum>
Enum last_word(const Node& node) {
  return static_cast<Enum>(program_of(node).instructions.back().word);
}

Value fp32_number(Builder& b, double value) { return constant(b, value, DType::f32, {}); }

// dy where the condition holds, and 0 elsewhere, even if dy is not finite.
Value passed_where(Builder& b, const Backward& call, const Value& condition, size_t input) {
  return where(b, condition, call.dy(), fp32_number(b, 0),
               call.wanted[input].value_or(call.dy().dtype()));
}

// As in PyTorch, equal operands share the gradient.
Gradients extreme_gradient(Builder& b, const Backward& call, bool larger_wins) {
  const Value half = scale(b, call.dy(), 0.5);
  const Value tie = compare(b, Comparison::equal, call.input(0), call.input(1));
  Gradients gradients;
  for (const size_t own : {0, 1}) {
    const size_t lower = larger_wins ? own : 1 - own;
    const DType dtype = call.wanted[own].value_or(half.dtype());
    const Value loses = compare(b, Comparison::less, call.input(lower), call.input(1 - lower));
    gradients.emplace_back(
        where(b, loses, fp32_number(b, 0), where(b, tie, half, call.dy()), dtype));
  }
  return gradients;
}

Gradients arithmetic_gradient(Builder& b, const Backward& call) {
  const Value& dy = call.dy();
  switch (last_word<Arithmetic>(call.node)) {
    case Arithmetic::add: return {dy, dy};
    case Arithmetic::subtract: return {dy, scale(b, dy, -1)};
    case Arithmetic::multiply:
    case Arithmetic::multiply_no_nan:
      return {arithmetic(b, Arithmetic::multiply, dy, call.input(1), call.wanted[0]),
              arithmetic(b, Arithmetic::multiply, dy, call.input(0), call.wanted[1])};
    case Arithmetic::maximum: return extreme_gradient(b, call, true);
    case Arithmetic::minimum: return extreme_gradient(b, call, false);
    case Arithmetic::floor_divide:  // Integers have no gradient.
    case Arithmetic::modulo:
    case Arithmetic::divide: break;
  }
  // d(x / y) = dx / y - dy * (x / y) / y
  const Value dx = arithmetic(b, Arithmetic::divide, dy, call.input(1), call.wanted[0]);
  const Value product = arithmetic(b, Arithmetic::multiply, dx, call.outputs[0], call.wanted[1]);
  return {dx, scale(b, product, -1)};
}

// In the order of kernel::Arithmetic.
const std::array arithmetic_ops{
    elementwise_op("add", arithmetic_gradient),
    elementwise_op("subtract", arithmetic_gradient),
    elementwise_op("multiply", arithmetic_gradient),
    elementwise_op("divide", arithmetic_gradient),
    elementwise_op("multiply", arithmetic_gradient),
    elementwise_op("maximum", arithmetic_gradient),
    elementwise_op("minimum", arithmetic_gradient),
    elementwise_op("floor_divide"),
    elementwise_op("modulo"),
};

const Op compare_op = elementwise_op("compare");
const Op is_finite_op = elementwise_op("is_finite");

Gradients where_gradient(Builder& b, const Backward& call) {
  const Value& condition = call.input(0);
  return {std::nullopt, passed_where(b, call, condition, 1),
          where(b, condition, fp32_number(b, 0), call.dy(),
                call.wanted[2].value_or(call.dy().dtype()))};
}

const Op where_op = elementwise_op("where", where_gradient);

// On a bound, x gets all of the gradient. Where the bounds cross, the upper one is the result.
Gradients clamp_gradient(Builder& b, const Backward& call) {
  const Value& x = call.input(0);
  const Value& low = call.input(1);
  const Value& high = call.input(2);
  const auto both = [&](const Value& first, const Value& second) {
    return arithmetic(b, Arithmetic::minimum, first, second);
  };
  const auto ascend = [&](const Value& first, const Value& second) {
    return compare(b, Comparison::less_equal, first, second);
  };
  const Value above_low = ascend(low, x);
  const Value inside = both(above_low, ascend(x, high));
  const Value below = compare(b, Comparison::less, x, low);
  const Value raised = both(below, ascend(low, high));
  const Value lowered =
      compare(b, Comparison::less, high, arithmetic(b, Arithmetic::maximum, x, low));
  return {passed_where(b, call, inside, 0), passed_where(b, call, raised, 1),
          passed_where(b, call, lowered, 2)};
}

const Op clamp_op = elementwise_op("clamp", clamp_gradient);

Gradients scale_gradient(Builder& b, const Backward& call) {
  const float factor = number_of(call.node);
  const bool shifts = last_word<Arithmetic>(call.node) == Arithmetic::add;
  return {shifts || factor == 1 ? call.dy() : scale(b, call.dy(), factor)};
}

const Op scale_op = elementwise_op("scale", scale_gradient);

Value with_number(Builder& b, Arithmetic operation, const Value& x, double number) {
  MapBuilder m;
  const Scalar other = take_number(b, m, number);
  const Scalar y = m.arithmetic(operation, take_input(m, x, DType::f32), other);
  return b.add(scale_op, m.finish({y}), {x}, floating(x.dtype()), x.shape());
}

// Whole exponents up to this are multiplied out, so that x may be negative.
constexpr double most_multiplied = 1 << 16;

Scalar raise(MapBuilder& m, Scalar x, double exponent) {
  if (exponent == 0) return m.constant(1);
  if (std::abs(exponent) == 0.5) return m.apply(exponent > 0 ? Function::sqrt : Function::rsqrt, x);
  if (exponent != std::floor(exponent)) {
    const Scalar logarithm = m.apply(Function::log, x);
    return m.apply(Function::exp,
                   m.arithmetic(Arithmetic::multiply, logarithm, m.constant(exponent)));
  }
  const auto count = static_cast<uint32_t>(std::abs(exponent));
  Scalar y = x;
  for (uint32_t bit = std::bit_floor(count) / 2; bit > 0; bit /= 2) {
    y = m.arithmetic(Arithmetic::multiply, y, y);
    if ((count & bit) != 0) y = m.arithmetic(Arithmetic::multiply, y, x);
  }
  return exponent > 0 ? y : m.arithmetic(Arithmetic::divide, m.constant(1), y);
}

const Op power_grad_op{.name = "pow_grad"};

Gradients power_gradient(Builder& b, const Backward& call) {
  const double exponent = number_of(call.node);
  const Value& x = call.input(0);
  MapBuilder m;
  const Scalar dy = m.input();
  const Scalar lower = raise(m, m.input(), exponent - 1);
  const Scalar slope = m.arithmetic(Arithmetic::multiply_no_nan, lower, m.constant(exponent));
  const Scalar dx = m.arithmetic(Arithmetic::multiply, dy, slope);
  return {b.add(power_grad_op, m.finish({dx}), {call.dy(), x}, *call.wanted[0], x.shape())};
}

const Op power_op = elementwise_op("pow", power_gradient);

Gradients exponential_gradient(Builder& b, const Backward& call) {
  const double base = number_of(call.node);
  const Value product =
      arithmetic(b, Arithmetic::multiply, call.dy(), call.outputs[0], call.wanted[0]);
  return {scale(b, product, base > 0 ? std::log(base) : 0)};
}

const Op exponential_op = elementwise_op("pow", exponential_gradient);

const Op function_grad_op{.name = "function_grad"};

Gradients function_gradient(Builder& b, const Backward& call) {
  const Value& x = call.input(0);
  return {b.add(function_grad_op, kernel::unary_grad(last_word<Function>(call.node)),
                {call.dy(), x}, *call.wanted[0], x.shape())};
}

// In the order of kernel::Function. Both forms of GELU are `gelu`, as in Paddle.
const std::array function_ops{
    elementwise_op("exp", function_gradient),  elementwise_op("log", function_gradient),
    elementwise_op("sqrt", function_gradient), elementwise_op("rsqrt", function_gradient),
    elementwise_op("tanh", function_gradient), elementwise_op("sigmoid", function_gradient),
    elementwise_op("relu", function_gradient), elementwise_op("silu", function_gradient),
    elementwise_op("gelu", function_gradient), elementwise_op("gelu", function_gradient),
};

Scalar magnitude(MapBuilder& m, Scalar x, DType dtype) {
  const Scalar opposite = m.arithmetic(Arithmetic::subtract, m.constant(0, dtype), x);
  return m.arithmetic(Arithmetic::maximum, opposite, x);
}

Gradients abs_gradient(Builder& b, const Backward& call) {
  return {arithmetic(b, Arithmetic::multiply, call.dy(), sign(b, call.input(0)), call.wanted[0])};
}

const Op abs_op = elementwise_op("abs", abs_gradient);
const Op sign_op = elementwise_op("sign");

const Op swiglu_grad_op{.name = "swiglu_grad"};

Gradients swiglu_gradient(Builder& b, const Backward& call) {
  const Value& gate = call.input(0);
  const Value& up = call.input(1);
  const Value dgate =
      b.add(swiglu_grad_op, kernel::swiglu_grad(), {call.dy(), gate, up},
            {b.tensor(gate.dtype(), gate.shape()), b.tensor(up.dtype(), up.shape())});
  return {dgate, b.graph.output(dgate.node, 1)};
}

const Op swiglu_op = elementwise_op("swiglu", swiglu_gradient);

// The mask is drawn again, so nothing is kept for it.
Gradients dropout_gradient(Builder& b, const Backward& call) {
  const Value& dy = call.dy();
  return {b.add(*call.node.op, call.node.attributes, {dy}, dy.dtype(), dy.shape())};
}

// A rank draws its own slice of the whole tensor's mask.
Results dropout_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const std::optional<Slice> slice = p.layout(x).flatten(x.shape());
  if (!slice) return {};
  auto operation = node.operation<kernel::Map>();
  operation.mask.narrow_to(*slice);
  const Value own = p.get(x);
  return {{p.b.add(*node.op, operation, {own}, own.dtype(), own.shape()), p.layout(x)}};
}

const Op dropout_op{
    .name = "dropout", .gradient = dropout_gradient, .layout = dropout_layout, .transparent = true};

}  // namespace

DType promoted(DType first, DType second) {
  if (is_float(first) != is_float(second)) return is_float(first) ? first : second;
  return first == second ? first : DType::f32;
}

Value arithmetic(Builder& b, Arithmetic operation, const Value& x, const Value& y,
                 std::optional<DType> dtype) {
  const Op& op = arithmetic_ops[static_cast<size_t>(operation)];
  DType result = dtype.value_or(promoted(x.dtype(), y.dtype()));
  if (operation == Arithmetic::divide) result = floating(result);
  MapBuilder m;
  const Scalar left = take_input(m, x, result);
  const kernel::Map map = m.finish({m.arithmetic(operation, left, take_input(m, y, result))});
  const bool is_verb = operation < Arithmetic::maximum;
  return add_map(b, op, is_verb ? op.name : "combine", map, {x, y}, result);
}

Value compare(Builder& b, Comparison comparison, const Value& x, const Value& y) {
  const DType common = promoted(x.dtype(), y.dtype());
  MapBuilder m;
  const Scalar left = take_input(m, x, common);
  const kernel::Map map = m.finish({m.compare(comparison, left, take_input(m, y, common))});
  return add_map(b, compare_op, "compare", map, {x, y}, DType::i32);
}

Value is_finite(Builder& b, const Value& x) {
  MapBuilder m;
  const Scalar size = magnitude(m, take_input(m, x, DType::f32), DType::f32);
  const Scalar y =
      m.compare(Comparison::less, size, m.constant(std::numeric_limits<double>::infinity()));
  return b.add(is_finite_op, m.finish({y}), {x}, DType::i32, x.shape());
}

Value where(Builder& b, const Value& condition, const Value& x, const Value& y,
            std::optional<DType> dtype) {
  const Value flags = is_float(condition.dtype())
                          ? compare(b, Comparison::not_equal, condition, fp32_number(b, 0))
                          : condition;
  const DType result = dtype.value_or(promoted(x.dtype(), y.dtype()));
  MapBuilder m;
  const Scalar holds = m.input(DType::i32);
  const Scalar first = take_input(m, x, result);
  const kernel::Map map = m.finish({m.select(holds, first, take_input(m, y, result))});
  return add_map(b, where_op, "choose between", map, {flags, x, y}, result);
}

Value clamp(Builder& b, const Value& x, const std::optional<Value>& low,
            const std::optional<Value>& high, DType dtype) {
  using Integers = std::numeric_limits<int32_t>;
  const auto no_bound = [&](int32_t of_integers) {
    return is_float(dtype) ? fp32_number(b, of_integers * std::numeric_limits<double>::infinity())
                           : constant(b, of_integers, dtype, {});
  };
  const std::vector inputs{x, low ? *low : no_bound(Integers::min()),
                           high ? *high : no_bound(Integers::max())};
  MapBuilder m;
  Scalar y = take_input(m, x, dtype);
  y = m.arithmetic(Arithmetic::maximum, y, take_input(m, inputs[1], dtype));
  y = m.arithmetic(Arithmetic::minimum, y, take_input(m, inputs[2], dtype));
  return add_map(b, clamp_op, "combine", m.finish({y}), inputs, dtype);
}

Value scale(Builder& b, const Value& x, double factor) {
  return with_number(b, Arithmetic::multiply, x, factor);
}

Value shift(Builder& b, const Value& x, double offset) {
  return with_number(b, Arithmetic::add, x, offset);
}

Value power(Builder& b, const Value& x, double exponent) {
  if (exponent == 2) return arithmetic(b, Arithmetic::multiply, x, x);
  if (std::abs(exponent) > most_multiplied) {
    throw b.error("a tensor's exponent is from -{0} to {0}, but this one is {1}", most_multiplied,
                  exponent);
  }
  const bool stays_whole = exponent >= 1 && exponent == std::floor(exponent);
  const DType dtype = stays_whole ? x.dtype() : floating(x.dtype());
  MapBuilder m;
  take_number(b, m, exponent);
  const Scalar y = raise(m, take_input(m, x, dtype), exponent);
  return b.add(power_op, m.finish({y}), {x}, dtype, x.shape());
}

Value exponential(Builder& b, double base, const Value& x) {
  if (base < 0) throw b.error("{} is negative, so a tensor can't be its exponent", base);
  MapBuilder m;
  take_number(b, m, base);
  const Scalar logarithm = m.constant(std::log(base));
  const Scalar product =
      m.arithmetic(Arithmetic::multiply_no_nan, logarithm, take_input(m, x, DType::f32));
  return b.add(exponential_op, m.finish({m.apply(Function::exp, product)}), {x},
               floating(x.dtype()), x.shape());
}

Value apply(Builder& b, Function function, const Value& x) {
  MapBuilder m;
  const Scalar y = m.apply(function, take_input(m, x, DType::f32));
  return b.add(function_ops[static_cast<size_t>(function)], m.finish({y}), {x}, floating(x.dtype()),
               x.shape());
}

Value abs(Builder& b, const Value& x) {
  MapBuilder m;
  const Scalar y = magnitude(m, m.input(x.dtype()), x.dtype());
  return b.add(abs_op, m.finish({y}), {x}, x.dtype(), x.shape());
}

// A NaN stays one.
Value sign(Builder& b, const Value& x) {
  MapBuilder m;
  const Scalar own = m.input(x.dtype());
  const Scalar zero = m.constant(0, x.dtype());
  const Scalar is_negative = m.compare(Comparison::less, own, zero);
  const Scalar unless_positive = m.select(is_negative, m.constant(-1, x.dtype()), own);
  const Scalar is_positive = m.compare(Comparison::less, zero, own);
  const Scalar y = m.select(is_positive, m.constant(1, x.dtype()), unless_positive);
  return b.add(sign_op, m.finish({y}), {x}, x.dtype(), x.shape());
}

Value swiglu(Builder& b, const Value& gate, const Value& up) {
  b.need_floats("swiglu", gate);
  b.need_floats("swiglu", up);
  if (gate.shape() != up.shape()) {
    throw b.error("`swiglu` takes tensors of one shape, but was given {} and {}",
                  describe(gate.shape()), describe(up.shape()));
  }
  return b.add(swiglu_op, kernel::swiglu(), {gate, up}, promoted(gate.dtype(), up.dtype()),
               gate.shape());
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
  const kernel::Mask mask = dropout_mask(b, dropout_op, options);
  return options.rate == 0 ? x
                           : b.add(dropout_op, kernel::dropout(mask), {x}, x.dtype(), x.shape());
}

}  // namespace ppl::ops
