#include "interp/language/eval/operators.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "interp/language/eval/tensor_operators.h"

namespace ppl {
namespace {

using ast::Infix;

Diagnostic unsupported(const Argument& left, const Argument& right, const Span& span) {
  return Diagnostic(span, "`{}` doesn't apply to {} and {}", left.name, left.value.kind(),
                    right.value.kind());
}

int64_t integer_arithmetic(Infix op, int64_t a, int64_t b, const Span& span) {
  int64_t result = 0;
  bool overflow = false;
  if (op == Infix::add) {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == Infix::subtract) {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == Infix::multiply) {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == Infix::power) {
    if (a >= -1 && a <= 1 && b > 2) b = 2 - b % 2;
    for (result = 1; b > 0 && !overflow; --b) overflow = __builtin_mul_overflow(result, a, &result);
  } else if (b == -1) {  // The least integer has no opposite.
    overflow = op == Infix::floor_divide && __builtin_sub_overflow(0, a, &result);
  } else {  // As in Python, the quotient rounds down, and the remainder has the divisor's sign.
    const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == Infix::floor_divide ? a / b - (rounds_up ? 1 : 0) : a % b + (rounds_up ? b : 0);
  }
  if (overflow) throw Diagnostic(span, "integer overflow: the result doesn't fit in 64 bits");
  return result;
}

Object number_arithmetic(Infix op, const Object& left, const Object& right, const Span& span) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (op == Infix::divide || op == Infix::floor_divide || op == Infix::modulo)) {
    throw Diagnostic(span, "division by zero");
  }
  if (left.as<int64_t>() && right.as<int64_t>() && op != Infix::divide &&
      (op != Infix::power || b >= 0)) {
    return integer_arithmetic(op, *left.as<int64_t>(), *right.as<int64_t>(), span);
  }
  switch (op) {
    case Infix::add: return finite(a + b, span);
    case Infix::subtract: return finite(a - b, span);
    case Infix::multiply: return finite(a * b, span);
    case Infix::divide: return finite(a / b, span);
    case Infix::floor_divide: return finite(std::floor(a / b), span);
    case Infix::modulo: return finite(a - b * std::floor(a / b), span);
    default: return finite(std::pow(a, b), span);
  }
}

bool are_tensor_operands(const Object& a, const Object& b) {
  return is_tensor(a) ? is_tensor(b) || b.is_number() : is_tensor(b) && a.is_number();
}

bool is_on_host(const Object& object) { return object.is_number() || object.as<StepNumber>(); }

// Arithmetic that waits for the step.
Object defer(Infix op, const Object& left, const Object& right, const Span& span) {
  StepNumber result;
  result.value = [=](const StepCount& count) {
    return number_arithmetic(op, value_at(left, count), value_at(right, count), span);
  };
  result.hold(left, span);
  result.hold(right, span);
  return result;
}

Object join(Evaluator& evaluator, const Text& a, const Text& b, const Span& span) {
  if (std::ssize(a.text) + std::ssize(b.text) > Boxed::max_size) {
    throw Diagnostic(span, "this string is too large: it would have more than {} bytes",
                     Boxed::max_size);
  }
  evaluator.spend((std::ssize(a.text) + std::ssize(b.text)) / 8, span);
  const Text& first = a.origin && !a.text.empty() ? a : b;
  return Text(a.text + b.text, first.origin, a.text.empty() ? b.quoted : a.quoted);
}

// The second's fields replace or follow the first's.
Record merge(Evaluator& evaluator, const Record& a, const Record& b, const Span& span) {
  evaluator.spend(
      std::ssize(a.fields) * std::ssize(b.fields) / 4 + std::ssize(a.fields) + std::ssize(b.fields),
      span);
  Record merged;
  for (const auto& [name, value] : a.fields)
    merged.add(name, b.find(name) ? *b.find(name) : value, span);
  for (const auto& [name, value] : b.fields) {
    if (!a.find(name)) merged.add(name, value, span);
  }
  return merged;
}

Object arithmetic(Evaluator& evaluator, Infix op, const Argument& left, const Argument& right,
                  const Span& span) {
  const Object& a = left.value;
  const Object& b = right.value;
  if (a.is_number() && b.is_number()) {
    Object result = number_arithmetic(op, a, b, span);
    // `batch * heads` has the samples in it, but doesn't say in what order. A quotient cancels
    // them.
    const bool cancels = (op == Infix::divide || op == Infix::floor_divide) && b.sample_run != 0;
    if ((a.sample_run != 0 || b.sample_run != 0) && !cancels) result.sample_run = Extent::unknown;
    return result;
  }
  if (op == Infix::add && a.as<Text>() && b.as<Text>())
    return join(evaluator, *a.as<Text>(), *b.as<Text>(), span);
  if (op == Infix::add && a.as<Opaque<Program>>() && b.as<Opaque<Program>>()) {
    Opaque<Program> both = *a.as<Opaque<Program>>();
    both.value.override_with(right.unwrap<Program>());
    both.nest_over(b.boxed()->nesting, span);
    evaluator.spend(100, span);
    return both;
  }
  if (op == Infix::add && a.as<Record>() && b.as<Record>()) {
    return merge(evaluator, *a.as<Record>(), *b.as<Record>(), span);
  }
  if (op != Infix::add || !a.as<List>() || !b.as<List>()) throw unsupported(left, right, span);
  List joined = *a.as<List>();
  for (const Object& item : b.as<List>()->items) joined.add(item, span);
  evaluator.spend(std::ssize(joined.items) / 2, span);
  return joined;
}

Object range(Evaluator& evaluator, int64_t first, int64_t end, const Span& span) {
  List list;
  if (end <= first) return list;
  if (int64_t count = 0; __builtin_sub_overflow(end, first, &count) || count >= Boxed::max_size) {
    throw Diagnostic(span, "this range is too large: a list holds fewer than {} items",
                     Boxed::max_size);
  }
  evaluator.spend(end - first, span);
  list.items.reserve(end - first);
  for (int64_t i = first; i < end; ++i) list.add(i, span);
  return list;
}

bool less(const Argument& left, const Argument& right, bool swapped, const Span& span) {
  const Object& a = swapped ? right.value : left.value;
  const Object& b = swapped ? left.value : right.value;
  if (a.as<int64_t>() && b.as<int64_t>()) return *a.as<int64_t>() < *b.as<int64_t>();
  if (a.is_number() && b.is_number()) return a.number() < b.number();
  if (a.as<Text>() && b.as<Text>()) return a.as<Text>()->text < b.as<Text>()->text;
  throw unsupported(left, right, span);
}

int64_t weight_of(const Object& object) { return object.boxed() ? object.boxed()->size : 0; }

bool contains(const Argument& whole, const Argument& part, const Span& span) {
  if (const auto* list = whole.value.as<List>())
    return std::ranges::count(list->items, part.value) > 0;
  if (const auto* record = whole.value.as<Record>()) return record->find(part.text()) != nullptr;
  if (const auto* text = whole.value.as<Text>()) {
    // Unlike `find`, it takes linear time.
    return memmem(text->text.data(), text->text.size(), part.text().data(), part.text().size()) !=
           nullptr;
  }
  throw unsupported(part, whole, span);
}

// Counts a negative index from the end.
size_t position(const Argument& index, int64_t count) {
  const int64_t at = index.integer();
  if (at >= -count && at < count) return at < 0 ? at + count : at;
  throw Diagnostic(*index.span, "index {} is out of range: the length is {}", at, count);
}

}  // namespace

double finite(double value, const Span& span) {
  if (std::isfinite(value)) return value;
  throw Diagnostic(span, "the result is {}", std::isnan(value) ? "not a number" : "infinite");
}

Object operate(Evaluator& evaluator, Infix op, const Argument& left, const Argument& right,
               const Span& span) {
  const bool compares = op >= Infix::equal && op <= Infix::greater_equal;
  if (op != Infix::range && op != Infix::in && are_tensor_operands(left.value, right.value)) {
    if (!compares && is_on_host(left.value) && is_on_host(right.value))
      return defer(op, left.value, right.value, span);
    return operate_on_tensors(Tracer::of(evaluator, span), op, left, right, span);
  }
  if (compares) evaluator.spend(std::min(weight_of(left.value), weight_of(right.value)), span);
  switch (op) {
    case Infix::range: return range(evaluator, left.integer(), right.integer(), span);
    case Infix::less: return less(left, right, false, span);
    case Infix::greater: return less(left, right, true, span);
    case Infix::less_equal: return !less(left, right, true, span);
    case Infix::greater_equal: return !less(left, right, false, span);
    case Infix::in:
      evaluator.spend(weight_of(right.value), span);
      return contains(right, left, span);
    case Infix::equal:
    case Infix::not_equal:
      if ((is_tensor(left.value) || is_tensor(right.value)) && left.given() && right.given())
        throw unsupported(left, right, span);
      return (left.value == right.value) == (op == Infix::equal);
    default: return arithmetic(evaluator, op, left, right, span);
  }
}

Object negate(Evaluator& evaluator, const Argument& operand, const Span& span) {
  if (!is_tensor(operand.value)) operand.number();
  return operate(evaluator, Infix::multiply, operand, {-1, &span, operand.name}, span);
}

Object field_of(Evaluator& evaluator, const Object& object, const std::string& name,
                const Span& span) {
  Record made;
  const Record* record = object.as<Record>();
  if (const auto* instance = object.as<Instance>()) {
    record = &instance->members;
    if (!instance->wrapped.empty() && instance->find(name)) return *instance->find(name);
  } else if (const auto* job = object.as<Job>()) {
    made = {{"kind", Text({static_cast<char>(job->kind)})},
            {"stage", job->stage},
            {"microbatch", job->microbatch}};
  } else if (const auto* array = object.as<Array>()) {
    made = {{"shape", list_of(array->shape)}};
  } else if (is_tensor(object)) {
    made = {{"shape", shape_field(object)}};
  }
  if (!record) record = &made;
  evaluator.spend((std::ssize(record->fields) + std::ssize(name)) / 16, span);
  if (const Object* value = record->find(name)) return *value;
  throw Diagnostic(span, "{} has no field named `{}`",
                   object.kind().substr(0, object.kind().find(',')), name)
      .suggest(name, record->names());
}

Object item_of(Evaluator& evaluator, const Argument& object, const Argument& index) {
  if (object.value.as<Record>())
    return field_of(evaluator, object.value, index.text(), *index.span);
  if (const auto* array = object.value.as<Array>()) {
    const int64_t count = std::ssize(array->values) / array->shape[0];
    const float* first = array->values.data() + position(index, array->shape[0]) * count;
    if (array->shape.size() == 1) return double{*first};
    evaluator.spend(count / 16, *index.span);
    Array row;
    row.shape.assign(array->shape.begin() + 1, array->shape.end());
    row.values.assign(first, first + count);
    return row;
  }
  if (is_tensor(object.value)) {
    throw Diagnostic(*object.span, "a tensor can't be indexed")
        .help("`slice`, `split` and `take` give parts of it");
  }
  if (!object.value.as<List>()) throw object.mismatch("a list or a record");
  const std::vector<Object>& items = object.as<List>().items;
  if (!index.value.as<List>()) return items[position(index, std::ssize(items))];
  evaluator.spend(weight_of(index.value), *index.span);
  List picked;
  for (const Argument& at : index.items())
    picked.add(items[position(at, std::ssize(items))], *index.span);
  return picked;
}

}  // namespace ppl
