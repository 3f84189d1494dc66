#include "interp/language/eval/tensor_operators.h"

#include <limits>

namespace ppl {
namespace {

using ast::Infix;
using kernel::Arithmetic;
using kernel::Comparison;
using Values = std::vector<Value>;

DType promote(Tracer& tracer, const Arguments& operands) {
  DType dtype = DType::i32;
  bool has_fraction = false;
  for (const Argument& operand : operands) {
    if (operand.value.is_number()) {
      has_fraction = has_fraction || !operand.value.as<int64_t>();
    } else {
      dtype = ops::promoted(dtype, tracer.tensor(operand).value.dtype());
    }
  }
  return has_fraction && !is_float(dtype) ? DType::f32 : dtype;
}

Batched operand_in(Tracer& tracer, Builder& b, const Argument& operand, DType dtype) {
  using Limits = std::numeric_limits<int32_t>;
  if (!operand.value.is_number()) return tracer.tensor(operand);
  if (is_float(dtype)) return {ops::constant(b, operand.fp32(), DType::f32, {})};
  const int64_t integer = operand.integer(Limits::min(), Limits::max());
  return {ops::constant(b, static_cast<double>(integer), dtype, {})};
}

Object combine_tensors(Tracer& tracer, Arithmetic operation, const Argument& left,
                       const Argument& right, const Span& span) {
  return apply_to_operands(tracer, span, {left, right}, [&](const Values& x, DType dtype) {
    return ops::arithmetic(tracer.at(span), operation, x[0], x[1], dtype);
  });
}

Object compare_tensors(Tracer& tracer, Comparison comparison, const Argument& left,
                       const Argument& right, const Span& span) {
  return apply_to_operands(tracer, span, {left, right}, [&](const Values& x, DType /*dtype*/) {
    return ops::compare(tracer.at(span), comparison, x[0], x[1]);
  });
}

// The cases in which a number and a tensor make one op of the tensor alone.
std::optional<Batched> with_number(Tracer& tracer, Infix op, const Argument& left,
                                   const Argument& right, const Span& span) {
  const bool is_second = right.value.is_number();
  if (!is_second && !left.value.is_number()) return std::nullopt;
  Builder& b = tracer.at(span);
  const double number = (is_second ? right : left).number();
  const Batched x = tracer.tensor(is_second ? left : right);
  if (op == Infix::power)
    return x.with(is_second ? ops::power(b, x.value, number)
                            : ops::exponential(b, number, x.value));
  if (op == Infix::divide && is_second) {
    if (number == 0) throw Diagnostic(span, "division by zero");
    return x.with(ops::scale(b, x.value, 1 / number));
  }
  if (!is_float(promote(tracer, {left, right}))) return std::nullopt;
  if (op == Infix::add) return x.with(ops::shift(b, x.value, number));
  if (op == Infix::subtract && is_second) return x.with(ops::shift(b, x.value, -number));
  if (op == Infix::multiply) return x.with(ops::scale(b, x.value, number));
  return std::nullopt;
}

}  // namespace

Object apply_to_operands(Tracer& tracer, const Span& span, const Arguments& operands,
                         const std::function<Value(const Values&, DType)>& op,
                         const Argument* condition) {
  Builder& b = tracer.at(span);
  std::vector<Batched> tensors;
  if (condition) tensors.push_back(tracer.tensor(*condition));
  const DType dtype = promote(tracer, operands);
  for (const Argument& operand : operands) tensors.push_back(operand_in(tracer, b, operand, dtype));
  return Traced(batched::elementwise(b, tensors, [&](const Values& x) { return op(x, dtype); }));
}

Object operate_on_tensors(Tracer& tracer, Infix op, const Argument& left, const Argument& right,
                          const Span& span) {
  if (const std::optional<Batched> y = with_number(tracer, op, left, right, span))
    return Traced(*y);
  const auto combine = [&](Arithmetic operation) {
    return combine_tensors(tracer, operation, left, right, span);
  };
  switch (op) {
    case Infix::add: return combine(Arithmetic::add);
    case Infix::subtract: return combine(Arithmetic::subtract);
    case Infix::multiply: return combine(Arithmetic::multiply);
    case Infix::divide: return combine(Arithmetic::divide);
    case Infix::floor_divide:
    case Infix::modulo:
      if (is_float(promote(tracer, {left, right})) || !right.value.is_number()) {
        throw Diagnostic(span, "`{}` divides a tensor of integers by an integer", left.name)
            .help("`cast(x, int32)` rounds a tensor towards zero");
      }
      right.integer(1);
      return combine(op == Infix::modulo ? Arithmetic::modulo : Arithmetic::floor_divide);
    case Infix::equal: return compare_tensors(tracer, Comparison::equal, left, right, span);
    case Infix::not_equal: return compare_tensors(tracer, Comparison::not_equal, left, right, span);
    case Infix::less: return compare_tensors(tracer, Comparison::less, left, right, span);
    case Infix::less_equal:
      return compare_tensors(tracer, Comparison::less_equal, left, right, span);
    // NOLINTBEGIN(readability-suspicious-call-argument)
    case Infix::greater: return compare_tensors(tracer, Comparison::less, right, left, span);
    case Infix::greater_equal:
      return compare_tensors(tracer, Comparison::less_equal, right, left, span);
    // NOLINTEND(readability-suspicious-call-argument)
    default:
      throw Diagnostic(span, "a power takes a number as its base or as its exponent")
          .help("for two tensors, write `exp(y * log(x))`");
  }
}

Object extreme_of_two(const Call& call, bool largest) {
  return combine_tensors(Tracer::of(call.evaluator, call.span),
                         largest ? Arithmetic::maximum : Arithmetic::minimum, call[0], call[1],
                         call.span);
}

// As in PyTorch, the second argument is another tensor or an axis.
Object extreme_of_tensor(const Call& call, bool largest) {
  const std::string_view name = largest ? "max" : "min";
  const Argument& second = call[1];
  const Argument& keep_axis = call[2];
  const bool has_options = keep_axis.given() || call[3].given();
  const bool is_of_step = call[0].value.as<StepNumber>() && second.given();
  if ((is_tensor(second.value) || is_of_step) && !has_options) return extreme_of_two(call, largest);
  // `max(x, 0)` is far more often meant as a `relu`.
  const int64_t* position = second.value.as<int64_t>();
  if (second.given() && (!position || call[3].given() || (*position == 0 && !keep_axis.given()))) {
    throw Diagnostic(*second.span, "`{}` can't tell whether this is an axis or an operand", name)
        .help(fmt::format("write `{0}(x, axis = ...)`, or `{0}imum(x, ...)`", name));
  }
  const int64_t axis = position ? *position : call[3].given() ? call[3].integer() : -1;
  Tracer& tracer = Tracer::of(call.evaluator, call.span);
  return Traced(batched::extreme(tracer.at(call.span), tracer.tensor(call[0]), axis,
                                 keep_axis.given() && keep_axis.flag(), largest));
}

}  // namespace ppl
