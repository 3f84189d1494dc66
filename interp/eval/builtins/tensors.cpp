// Binds the ops of graph/ops.h to their names in the language.

#include <cmath>

#include "interp/eval/builtins.h"
#include "interp/eval/operators.h"
#include "interp/eval/tracer.h"
#include "interp/graph/ops.h"

namespace ppl {
namespace {

using kernel::Function;

// The call of an op.
struct OpCall {
  explicit OpCall(const Call& call)
      : call(call), tracer(Tracer::of(call.evaluator, call.span)), b(tracer.at(call.span)) {}

  const Argument& operator[](size_t index) const { return call[index]; }
  Value tensor(size_t index) const { return tracer.tensor(call[index]); }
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

Builtin op(std::string_view name, std::vector<std::string_view> parameters, Value (*add)(O c)) {
  return {name, std::move(parameters),
          [add](const Call& call) { return Traced(add(OpCall(call))); }};
}

// A function of tensors, and of numbers too.
Builtin elementwise(std::string_view name, Function function, double (*of_number)(double)) {
  return {name, {"x"}, [=](const Call& call) -> Object {
            if (!is_tensor(call[0].value)) return finite(of_number(call[0].number()), call.span);
            const OpCall c(call);
            return Traced(ops::apply(c.b, function, c.tensor(0)));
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
  param.span = call.span;
  return param;
}

Object normal(const Call& call) {
  call[0].number_at_least(0);
  return Opaque(Initializer{true, call[0].fp32()});
}

Object split(const Call& call) {
  const OpCall c(call);
  const Value x = c.tensor(0);
  const int axis = c.b.axis("split", x, c.integer(2, -1));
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
  return list_of(ops::split(c.b, x, sizes, axis), [](const Value& part) { return Traced(part); });
}

Value concat(O c) {
  std::vector<Value> parts;
  for (const Argument& part : c[0].items()) parts.push_back(c.tracer.tensor(part));
  return ops::concat(c.b, parts, c.integer(1, -1));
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
  const Value x = c.tensor(0);
  const int axis = c.b.axis("sum", x, c.integer(1, -1));
  const Value total = ops::sum(c.b, x, axis, axis, x.dtype());
  Shape shape = total.shape();
  if (!c[2].given() || !c[2].flag()) shape.erase(shape.begin() + axis);
  return Traced(ops::reshape(c.b, total, shape));
}

Value gelu(O c) {
  const bool approximate = c[1].given() && c[1].flag();
  return ops::apply(c.b, approximate ? Function::gelu_tanh : Function::gelu, c.tensor(0));
}

Value rope(O c) {
  std::vector<float> frequencies;
  for (const Argument& frequency : c[2].items()) frequencies.push_back(frequency.fp32());
  return ops::rope(c.b, c.tensor(0), c.tensor(1), frequencies, c.tracer.settings.seq_len.value());
}

Value flash_attn(O c) {
  return ops::flash_attn(c.b, c.tensor(0), c.tensor(1), c.tensor(2),
                         {.scale = c[3].given() ? std::optional<double>(c[3].fp32()) : std::nullopt,
                          .causal = !c[5].given() || c[5].flag(),
                          .dropout = c.number(4, 0),
                          .seed = c.tracer.settings.seed,
                          .documents = c.tracer.isolated_documents});
}

Value cast(O c) {
  const std::string& word = c[1].text();
  if (word != "fp32" && word != "bf16") throw c[1].mismatch("`fp32` or `bf16`");
  return ops::cast(c.b, c.tensor(0), word == "fp32" ? DType::f32 : DType::bf16);
}

}  // namespace

Builtins tensor_builtins() {
  return {
      {"param", {"shape", "init"}, param},
      {"normal", {"std"}, normal},

      op("full", {"shape", "value"},
         [](O c) { return ops::constant(c.b, c[1].fp32(), c.b.graph.precision, c[0].integers()); }),
      op("causal_mask", {"size"},
         [](O c) { return ops::causal_mask(c.b, c[0].integer(), c.tracer.isolated_documents); }),

      op("reshape", {"x", "shape"},
         [](O c) { return ops::reshape(c.b, c.tensor(0), c[1].integers()); }),
      op("transpose", {"x", "first?", "second?"},
         [](O c) { return ops::transpose(c.b, c.tensor(0), c.integer(1, -2), c.integer(2, -1)); }),
      op("broadcast", {"x", "shape"},
         [](O c) { return ops::broadcast(c.b, c.tensor(0), c[1].integers()); }),
      op("stop_gradient", {"x"}, [](O c) { return ops::stop_gradient(c.b, c.tensor(0)); }),
      {"split", {"x", "parts", "axis?"}, split},
      op("concat", {"parts", "axis?"}, concat),
      op("cast", {"x", "precision"}, cast),

      elementwise("exp", Function::exp, [](double x) { return std::exp(x); }),
      elementwise("log", Function::log, [](double x) { return std::log(x); }),
      elementwise("sqrt", Function::sqrt, [](double x) { return std::sqrt(x); }),
      elementwise("rsqrt", Function::rsqrt, [](double x) { return 1 / std::sqrt(x); }),
      elementwise("tanh", Function::tanh, [](double x) { return std::tanh(x); }),
      op("sigmoid", {"x"}, [](O c) { return ops::apply(c.b, Function::sigmoid, c.tensor(0)); }),
      op("relu", {"x"}, [](O c) { return ops::apply(c.b, Function::relu, c.tensor(0)); }),
      op("silu", {"x"}, [](O c) { return ops::apply(c.b, Function::silu, c.tensor(0)); }),
      op("gelu", {"x", "approximate?"}, gelu),
      op("swiglu", {"gate", "up"}, [](O c) { return ops::swiglu(c.b, c.tensor(0), c.tensor(1)); }),
      op("dropout", {"x", "rate"},
         [](O c) { return ops::dropout(c.b, c.tensor(0), c[1].number(), c.tracer.settings.seed); }),

      {"sum", {"x", "axis?", "keep_axis?"}, sum},
      op("softmax", {"x"}, [](O c) { return ops::softmax(c.b, c.tensor(0)); }),
      op("logsumexp", {"x"}, [](O c) { return ops::logsumexp(c.b, c.tensor(0)); }),
      op("cross_entropy", {"logits", "targets"},
         [](O c) { return ops::cross_entropy(c.b, c.tensor(0), c.tensor(1)); }),

      op("matmul", {"a", "b"}, [](O c) { return ops::matmul(c.b, c.tensor(0), c.tensor(1)); }),
      op("embedding", {"table", "ids"},
         [](O c) { return ops::embedding(c.b, c.tensor(0), c.tensor(1)); }),
      op("rms_norm", {"x", "weight", "eps?"},
         [](O c) {
           return ops::norm(c.b, c.tensor(0), c.tensor(1), std::nullopt, c.number(2, 1e-5));
         }),
      op("layer_norm", {"x", "weight", "bias", "eps?"},
         [](O c) {
           return ops::norm(c.b, c.tensor(0), c.tensor(1), c.tensor(2), c.number(3, 1e-5));
         }),
      op("rope", {"x", "positions", "frequencies"}, rope),
      op("flash_attn", {"q", "k", "v", "scale?", "dropout?", "causal?"}, flash_attn),
  };
}

}  // namespace ppl
