// Binds the ops of graph/ops.h and graph/batched.h to their names in the language.

#include <cmath>
#include <limits>

#include "interp/compiler/graph/ops.h"
#include "interp/language/eval/builtins.h"
#include "interp/language/eval/operators.h"
#include "interp/language/eval/optimizer.h"
#include "interp/language/eval/tensor_operators.h"

namespace ppl {
namespace {

using kernel::Function;

// The call of an op.
struct OpCall {
  explicit OpCall(const Call& call)
      : call(call), tracer(Tracer::of(call.evaluator, call.span)), b(tracer.at(call.span)) {}

  const Argument& operator[](size_t index) const { return call[index]; }
  Batched tensor(size_t index) const { return tracer.tensor(call[index]); }
  Value plain(size_t index) const { return batched::plain(b, tensor(index)); }

  // For an op of the first argument that leaves its axes as they are.
  template <typename... Rest>
  Batched map(Value (*op)(Builder&, const Value&, Rest...), Rest... rest) const {
    const Batched x = tensor(0);
    return x.with(op(b, x.value, rest...));
  }
  Batched apply(Function function) const {
    const Batched x = tensor(0);
    return x.with(ops::apply(b, function, x.value));
  }
  double number(size_t index, double otherwise) const {
    return call[index].given() ? call[index].number() : otherwise;
  }
  int64_t integer(size_t index, int64_t otherwise) const {
    return call[index].given() ? call[index].integer() : otherwise;
  }

  const Call& call;
  Tracer& tracer;
  Builder& b;
};

using O = const OpCall&;

Builtin op(std::string_view name, std::vector<std::string_view> parameters, Batched (*add)(O c)) {
  return {name, std::move(parameters),
          [add](const Call& call) { return Traced(add(OpCall(call))); }};
}

// A function of tensors, and of numbers too.
Builtin elementwise(std::string_view name, Function function, double (*of_number)(double)) {
  return {name, {"x"}, [=](const Call& call) -> Object {
            if (!is_tensor(call[0].value)) return finite(of_number(call[0].number()), call.span);
            return Traced(OpCall(call).apply(function));
          }};
}

Object param(const Call& call) {
  Graph none;
  Builder checker(none);
  checker.origin.span = *call[0].span;
  Param param;
  param.shape = checker.tensor(DType::f32, call[0].integers()).shape;
  param.initializer = call[1].value.is_number() ? Initializer{false, call[1].fp32()}
                                                : call[1].unwrap<Initializer>();
  const std::optional<int64_t>& zero_row = param.initializer.zero_row;
  if (zero_row && (param.shape.empty() || *zero_row >= param.shape[0])) {
    throw Diagnostic(*call[1].span, "a weight of shape {} has no row {}", describe(param.shape),
                     *zero_row);
  }
  param.span = call.span;
  return param;
}

Object buffer(const Call& call) {
  Param state = *param(call).as<Param>();
  state.is_buffer = true;
  if (call[2].given()) call[2].unwrap<Optimizer>();
  state.optimizer = call[2].value;
  state.hold(state.optimizer, call.span);
  return state;
}

Object normal(const Call& call) {
  call[0].number_at_least(0);
  return Opaque(Initializer{true, call[0].fp32(),
                            call[1].given() ? std::optional(call[1].integer(0)) : std::nullopt});
}

Object split(const Call& call) {
  const OpCall c(call);
  const Batched x = c.tensor(0);
  const int axis = c.b.axis("split", x.seen(), c.integer(2, -1));
  Shape sizes;
  if (c[1].value.as<List>()) {
    sizes = c[1].integers();
  } else {
    const int64_t parts = c[1].integer(1, Builder::max_nodes);
    if (x.shape()[axis] % parts != 0) {
      throw c.b.error("can't split axis {} of {} into {} equal parts", axis, describe(x.shape()),
                      parts);
    }
    sizes.assign(parts, x.shape()[axis] / parts);
  }
  call.evaluator.spend(100 * std::ssize(sizes), call.span);
  return list_of(batched::split(c.b, x, sizes, axis),
                 [](const Batched& part) { return Traced(part); });
}

Batched concat(O c) {
  std::vector<Batched> parts;
  for (const Argument& part : c[0].items()) parts.push_back(c.tracer.tensor(part));
  return batched::concat(c.b, parts, c.integer(1, -1));
}

// Of a list's items, or along a tensor's axis.
Object sum(const Call& call) {
  if (!is_tensor(call[0].value)) {
    if (call[1].given() || call[2].given())
      throw call[0].mismatch("a tensor when there is an axis");
    const Arguments items = call[0].items();
    call.evaluator.spend(std::ssize(items), call.span);
    Argument total{items.empty() ? Object(0) : items[0].value, &call.span, "sum"};
    for (size_t i = 1; i < items.size(); ++i)
      total.value = operate(call.evaluator, ast::Infix::add, total, items[i], call.span);
    return total.value;
  }
  const OpCall c(call);
  return Traced(batched::sum(c.b, c.tensor(0), c.integer(1, -1), c[2].given() && c[2].flag()));
}

Batched gelu(O c) {
  return c.apply(c[1].given() && c[1].flag() ? Function::gelu_tanh : Function::gelu);
}

Batched embedding(O c) {
  const Batched table = c.tensor(0);
  const int64_t rows = table.axes() > 0 ? table.shape()[0] : 1;
  const int64_t padding_id = c[2].given() ? c[2].integer(0, rows - 1) : -1;
  return batched::embedding(c.b, table, c.tensor(1), padding_id);
}

Batched rope(O c) {
  std::vector<float> frequencies;
  for (const Argument& frequency : c[2].items()) frequencies.push_back(frequency.fp32());
  return batched::rope(c.b, c.tensor(0), c.tensor(1), frequencies,
                       c.tracer.settings.seq_len.value());
}

Batched flash_attn(O c) {
  if (c[7].given() && !(c[7].fp32() > 0)) throw c[7].mismatch("a number above 0");
  return batched::flash_attn(
      c.b, c.tensor(0), c.tensor(1), c.tensor(2),
      {.scale = c[3].given() ? std::optional<double>(c[3].fp32()) : std::nullopt,
       .causal = !c[5].given() || c[5].flag(),
       .dropout = {c.number(4, 0), c.tracer.settings.seed},
       .documents = c.tracer.isolated_documents,
       .window = c[6].given() ? c[6].integer(1) : 0,
       .soft_cap = c[7].given() ? c[7].fp32() : 0,
       .sinks = c[8].given() ? std::optional(batched::plain(c.b, c.tensor(8))) : std::nullopt});
}

Batched cast(O c) {
  const std::optional<DType> dtype = dtype_named(c[1].text());
  if (!dtype) throw c[1].mismatch("`fp32`, `bf16` or `int32`");
  return c.map(ops::cast, *dtype);
}

Object abs(const Call& call) {
  if (is_tensor(call[0].value)) return Traced(OpCall(call).map(ops::abs));
  return call[0].number() < 0 ? negate(call.evaluator, call[0], call.span) : call[0].value;
}

Object sign(const Call& call) {
  if (is_tensor(call[0].value)) return Traced(OpCall(call).map(ops::sign));
  return call[0].number() > 0 ? 1 : call[0].number() < 0 ? -1 : 0;
}

// Of numbers too.
Object extreme_of(const Call& call, bool largest) {
  if (is_tensor(call[0].value) || is_tensor(call[1].value)) return extreme_of_two(call, largest);
  return call[(call[0].number() < call[1].number()) == largest ? 1 : 0].value;
}

Object where(const Call& call) {
  if (const bool* flag = call[0].value.as<bool>()) return call[*flag ? 1 : 2].value;
  const OpCall c(call);
  const auto choose = [&](const std::vector<Value>& x, DType dtype) {
    return ops::where(c.b, x[0], x[1], x[2], dtype);
  };
  return apply_to_operands(c.tracer, call.span, {c[1], c[2]}, choose, &c[0]);
}

Object clamp(const Call& call) {
  const Argument& low = call[1];
  const Argument& high = call[2];
  Arguments operands{call[0]};
  for (const Argument* bound : {&low, &high}) {
    if (bound->given()) operands.push_back(*bound);
  }
  if (operands.size() == 1) throw Diagnostic(call.span, "`clamp` takes a `min`, a `max` or both");
  if (std::ranges::none_of(operands, is_tensor, &Argument::value)) {
    const Argument& raised = low.given() && call[0].number() < low.number() ? low : call[0];
    return high.given() && raised.number() > high.number() ? high.value : raised.value;
  }
  const OpCall c(call);
  const auto bound = [&](const std::vector<Value>& x, DType dtype) {
    return ops::clamp(c.b, x[0], low.given() ? std::optional(x[1]) : std::nullopt,
                      high.given() ? std::optional(x.back()) : std::nullopt, dtype);
  };
  return apply_to_operands(c.tracer, call.span, operands, bound);
}

Batched arange(O c) {
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  const auto integer = [&](size_t index) { return c[index].integer(-most, most); };
  const int64_t start = c[1].given() ? integer(0) : 0;
  const int64_t end = integer(c[1].given() ? 1 : 0);
  const int64_t step = c[2].given() ? integer(2) : 1;
  const int64_t count = step == 0 ? 0 : (end - start + step - (step > 0 ? 1 : -1)) / step;
  if (count < 1 || count > most) {
    throw c.b.error("`arange` from {} to {} in steps of {} has {} elements", start, end, step,
                    count < 1 ? "no" : "too many");
  }
  const int64_t run = count == end ? c[c[1].given() ? 1 : 0].value.sample_run : 0;
  return batched::arange(c.b, static_cast<int32_t>(start), static_cast<int32_t>(step),
                         {count, run});
}

Object top_k(const Call& call) {
  const OpCall c(call);
  const Batched x = c.tensor(0);
  const int64_t axis = c.integer(2, -1);
  const Batched indices =
      batched::top_k(c.b, "top_k", x, c[1].integer(), axis, !c[3].given() || c[3].flag());
  return Record{{"values", Traced(batched::take(c.b, x, indices, axis))},
                {"indices", Traced(indices)}};
}

Batched take(O c) {
  return batched::take(c.b, c.tensor(0), c.tensor(1),
                       c[2].given() ? std::optional(c[2].integer()) : std::nullopt);
}

Batched matmul(O c) {
  if (c[2].given() && c[2].text() != name_of(DType::f32)) throw c[2].mismatch("only `fp32`");
  return batched::matmul(c.b, c.tensor(0), c.tensor(1), c[2].given());
}

Batched route(O c) {
  constexpr int64_t most_experts = 1 << 16;
  const int64_t count = c[3].integer(1, most_experts);
  const Mesh& mesh = c.b.graph.mesh;
  if (c.tracer.route) throw c.b.error("the experts of a `route` can't call `route` again");
  if (c.b.graph.weights.empty()) throw c.b.error("only a model's `forward` can call `route`");
  if (count % mesh.ep != 0) {
    throw Diagnostic(c.tracer.settings.span_of("mesh.ep"),
                     "`mesh.ep` is {}, which doesn't divide the {} experts", mesh.ep, count);
  }
  const Value x = c.plain(0);
  const Value choices = c.plain(1);
  const Value gates = c.plain(2);
  const Scoped open(c.tracer.route, ops::dispatch(c.b, x, choices, count));
  const Argument rows{
      c.call.evaluator.call_with(c[4].value, {Traced({c.tracer.route->rows})}, c.call.span),
      c[4].span, "route"};
  if (!rows.value.as<Traced>()) throw rows.mismatch("experts that return a tensor");
  Builder& b = c.tracer.at(c.call.span);
  const Value y = ops::combine(b, *c.tracer.route, batched::plain(b, c.tracer.tensor(rows)), gates);
  return (c.tensor(0).batch.kind == BatchAxis::Kind::none ? c.tensor(1) : c.tensor(0)).with(y);
}

const ops::OpenRoute& open_route(O c, std::string_view op) {
  if (c.tracer.route) return *c.tracer.route;
  throw c.b.error("only the experts of a `route` can call `{}`", op)
      .note("it takes the rows that `route` has sorted by expert");
}

Batched swiglu(O c) {
  return batched::elementwise(c.b, {c.tensor(0), c.tensor(1)},
                              [&](const auto& x) { return ops::swiglu(c.b, x[0], x[1]); });
}

}  // namespace

Builtins tensor_builtins() {
  return {
      {"param", {"shape", "init"}, param},
      {"buffer", {"shape", "init", "optimizer?"}, buffer},
      {"normal", {"std", "zero_row?"}, normal},

      op("full", {"shape", "value"},
         [](O c) { return batched::full(c.b, extents_of(c[0]), c[1].fp32()); }),
      op("arange", {"start", "end?", "step?"}, arange),
      op("causal_mask", {"size"},
         [](O c) {
           return batched::causal_mask(c.b, c[0].integer(), c.tracer.isolated_documents);
         }),

      op("reshape", {"x", "shape"},
         [](O c) { return batched::reshape(c.b, c.tensor(0), extents_of(c[1])); }),
      op("transpose", {"x", "first?", "second?"},
         [](O c) {
           return batched::transpose(c.b, c.tensor(0), c.integer(1, -2), c.integer(2, -1));
         }),
      op("broadcast", {"x", "shape"},
         [](O c) { return batched::broadcast(c.b, c.tensor(0), extents_of(c[1])); }),
      op("stop_gradient", {"x"}, [](O c) { return c.map(ops::stop_gradient); }),
      {"split", {"x", "parts", "axis?"}, split},
      op("concat", {"parts", "axis?"}, concat),
      op("cast", {"x", "precision"}, cast),

      elementwise("exp", Function::exp, [](double x) { return std::exp(x); }),
      elementwise("log", Function::log, [](double x) { return std::log(x); }),
      elementwise("sqrt", Function::sqrt, [](double x) { return std::sqrt(x); }),
      elementwise("rsqrt", Function::rsqrt, [](double x) { return 1 / std::sqrt(x); }),
      elementwise("tanh", Function::tanh, [](double x) { return std::tanh(x); }),
      op("sigmoid", {"x"}, [](O c) { return c.apply(Function::sigmoid); }),
      op("relu", {"x"}, [](O c) { return c.apply(Function::relu); }),
      op("silu", {"x"}, [](O c) { return c.apply(Function::silu); }),
      op("gelu", {"x", "approximate?"}, gelu),
      op("swiglu", {"gate", "up"}, swiglu),
      {"abs", {"x"}, abs},
      {"sign", {"x"}, sign},
      {"pow",
       {"x", "exponent"},
       [](const Call& c) { return operate(c.evaluator, ast::Infix::power, c[0], c[1], c.span); }},
      {"maximum", {"a", "b"}, [](const Call& c) { return extreme_of(c, true); }},
      {"minimum", {"a", "b"}, [](const Call& c) { return extreme_of(c, false); }},
      {"clamp", {"x", "min?", "max?"}, clamp},
      {"where", {"condition", "a", "b"}, where},
      op("is_finite", {"x"}, [](O c) { return c.map(ops::is_finite); }),
      op("dropout", {"x", "rate"},
         [](O c) {
           return batched::dropout(c.b, c.tensor(0), c[1].number(), c.tracer.settings.seed);
         }),

      {"sum", {"x", "axis?", "keep_axis?"}, sum},
      {"top_k", {"x", "k", "axis?", "largest?"}, top_k},
      op("take", {"x", "indices", "axis?"}, take),
      op("softmax", {"x"}, [](O c) { return batched::softmax(c.b, c.tensor(0)); }),
      op("logsumexp", {"x"}, [](O c) { return batched::logsumexp(c.b, c.tensor(0)); }),
      op("cross_entropy", {"logits", "targets"},
         [](O c) { return batched::cross_entropy(c.b, c.tensor(0), c.tensor(1)); }),

      op("matmul", {"a", "b", "precision?"}, matmul),
      op("route", {"x", "choices", "gates", "count", "experts"}, route),
      op("grouped_matmul", {"rows", "matrices"},
         [](O c) {
           const ops::OpenRoute& open = open_route(c, "grouped_matmul");
           return Batched{ops::grouped_matmul(c.b, open, c.plain(0), c.plain(1))};
         }),
      op("grouped_rows", {"table"},
         [](O c) {
           return Batched{ops::grouped_rows(c.b, open_route(c, "grouped_rows"), c.plain(0))};
         }),
      op("embedding", {"table", "ids", "padding?"}, embedding),
      op("rms_norm", {"x", "weight", "eps?"},
         [](O c) {
           return batched::norm(c.b, c.tensor(0), c.tensor(1), std::nullopt, c.number(2, 1e-5));
         }),
      op("layer_norm", {"x", "weight", "bias", "eps?"},
         [](O c) {
           return batched::norm(c.b, c.tensor(0), c.tensor(1), c.tensor(2), c.number(3, 1e-5));
         }),
      op("rope", {"x", "positions", "frequencies"}, rope),
      op("flash_attn",
         {"q", "k", "v", "scale?", "dropout?", "causal?", "window?", "soft_cap?", "sinks?"},
         flash_attn),
  };
}

}  // namespace ppl
