// Fused attention, which never holds the whole matrix of scores.
// q: [batch, queries, heads, d]  k: [batch, keys, kv_heads, d]  v: [batch, keys, kv_heads, e]
// Then come the documents [batch, keys] and the sinks [heads], if there are any.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"
#include "kernels/visibility.h"

namespace ppl::ops {
namespace {

constexpr int position_axis = 1;
constexpr int head_axis = 2;

std::span<const Value> qkv(const Node& node) { return std::span(node.inputs).first(3); }

// One input if they are isolated, or else none.
std::span<const Value> documents(const Node& node) {
  return std::span(node.inputs).subspan(3, node.operation<kernel::Attention>().by.isolated ? 1 : 0);
}

// Of so many products with the keys, and so many with the values.
double product_flops(const Value& q, const Value& v, const kernel::AttentionOptions& by,
                     int with_keys, int with_values) {
  const int64_t d = q.shape()[3];
  const int64_t rows = q.elements() / d;
  return 2 * static_cast<double>(rows) * mean_keys_seen(by, v.shape()[position_axis]) *
         static_cast<double>(with_keys * d + with_values * v.shape()[3]);
}

double attention_flops(const Node& node) {
  return product_flops(node.inputs[0], node.inputs[2], node.operation<kernel::Attention>().by, 1,
                       1);
}

// Four gradients, and the scores again.
double attention_grad_flops(const Node& node) {
  return product_flops(node.inputs[1], node.inputs[3], node.operation<kernel::AttentionGrad>().by,
                       3, 2);
}

const Op attention_grad_op{
    .name = "flash_attn_grad", .flops = attention_grad_flops, .attention = true};

// A sink takes the share p = exp(sink - logsumexp) from the values, so dsink = -p * (dy . y).
Value sinks_gradient(Builder& b, const Backward& call) {
  using kernel::Arithmetic;
  const Value& sinks = call.node.inputs.back();
  const Shape& shape = call.dy().shape();
  const Value products =
      arithmetic(b, Arithmetic::multiply, call.dy(), call.outputs[0], DType::f32);
  const Value dots = reshape(b, sum(b, products, 3, 3, DType::f32), {shape[0], shape[1], shape[2]});
  const Value shares =
      apply(b, kernel::Function::exp,
            arithmetic(b, Arithmetic::subtract, sinks, transpose(b, call.outputs[1])));
  const Value terms = scale(b, arithmetic(b, Arithmetic::multiply, shares, dots), -1);
  return reshape(b, sum(b, terms, 0, 1, DType::f32), sinks.shape());
}

Gradients attention_gradient(Builder& b, const Backward& call) {
  const auto& [by, has_sinks] = call.node.operation<kernel::Attention>();
  std::vector inputs{dense_rows(b, call.dy())};
  std::vector<Tensor> outputs;
  for (const Value& input : qkv(call.node)) {
    inputs.push_back(input);
    outputs.push_back(b.tensor(input.dtype(), input.shape()));
  }
  inputs.insert(inputs.end(), call.outputs.begin(), call.outputs.end());
  for (const Value& input : documents(call.node)) inputs.push_back(input);
  const kernel::AttentionGrad operation{by, b.graph.deterministic};
  const Value dq = b.add(attention_grad_op, operation, inputs, outputs);
  Gradients gradients{dq, b.graph.output(dq.node, 1), b.graph.output(dq.node, 2)};
  gradients.resize(call.node.inputs.size());
  if (has_sinks) gradients.back() = sinks_gradient(b, call);
  return gradients;
}

Value add_attention(Builder& b, const Op& op, const kernel::Attention& operation,
                    std::vector<Value> inputs) {
  const Shape q = inputs[0].shape();
  const std::vector outputs{b.tensor(inputs[0].dtype(), {q[0], q[1], q[2], inputs[2].shape()[3]}),
                            b.tensor(DType::f32, {q[0], q[2], q[1]})};
  return b.add(op, operation, std::move(inputs), outputs);
}

// As dropout indexes them.
Shape probabilities_of(const Node& node) {
  const Shape& q = node.inputs[0].shape();
  return {q[0], q[head_axis], q[position_axis], node.inputs[1].shape()[position_axis]};
}

// Each rank has its own queries, and all the keys and values.
Results attend_with_own_queries(Partitioner& p, const Node& node) {
  const Value& q = node.inputs[0];
  const Layout& layout = p.layout(q);
  const Split& split = layout.splits[0];
  auto operation = node.operation<kernel::Attention>();
  std::vector inputs{dense_rows(p.b, p.get(q))};
  for (const Value& x : qkv(node).subspan(1)) {
    const bool is_alike = p.layout(x) == layout && x.shape()[1] == q.shape()[1];
    inputs.push_back(dense_rows(p.b, !is_alike ? p.get(x, Layout::of({}))
                                     : p.in_turns && operation.by.causal
                                         ? cache(p.b, p.get(x), x.shape(), split)
                                         : p.gather(x)));
  }
  for (const Value& x : std::span(node.inputs).subspan(3))
    inputs.push_back(p.get(x, Layout::of({})));
  operation.by.queries = split.on(0).slice({q.shape()[position_axis]});
  operation.by.mask.narrow_to(split.on(2).slice(probabilities_of(node)));
  const Value y = add_attention(p.b, *node.op, operation, std::move(inputs));
  return {{fill_padding(p.b, y, node.outputs[0].shape, layout, 0), layout}};
}

// Heads are independent. Each rank needs whole groups of them, or a part of one group, whose keys
// and values it then shares with its neighbours.
Results attend_with_own_heads(Partitioner& p, const Node& node) {
  const int64_t heads = node.inputs[0].shape()[head_axis];
  const int64_t kv_heads = node.inputs[1].shape()[head_axis];
  std::vector<Split> splits;
  for (const Value& x : qkv(node)) {
    if (const Split* split = p.layout(x).split_on(head_axis)) splits.push_back(*split);
  }
  if (splits.empty()) return {};
  const Split finest =
      std::ranges::max(splits, {}, [](const Split& split) { return split.over.size; });
  int32_t ways = finest.over.size;
  while (finest.over.size % ways != 0 || heads % ways != 0 ||
         (kv_heads % ways != 0 && ways % kv_heads != 0)) {
    --ways;
  }
  for (const Split& split : splits) p.narrow(split, ways);
  if (ways == 1) return {};

  const auto by_heads = [&](int64_t count, int axis) {
    const MeshAxis over = coarsened(finest.over, static_cast<int32_t>(std::gcd(count, ways)));
    return over.size == 1 ? Layout::of({}) : Layout::of({{axis, over, 1, finest.origin}});
  };
  auto operation = node.operation<kernel::Attention>();
  std::vector<Value> inputs;
  for (const Value& x : qkv(node))
    inputs.push_back(dense_rows(p.b, p.get(x, by_heads(x.shape()[head_axis], head_axis))));
  for (const Value& x : documents(node)) inputs.push_back(p.get(x, Layout::of({})));
  if (operation.sinks) inputs.push_back(dense(p.b, p.get(node.inputs.back(), by_heads(heads, 0))));
  operation.by.mask.narrow_to(by_heads(heads, 1).splits[0].slice(probabilities_of(node)));
  return {{add_attention(p.b, *node.op, operation, std::move(inputs)), by_heads(heads, head_axis)}};
}

Results attention_layout(Partitioner& p, const Node& node) {
  const std::vector<Split>& splits = p.layout(node.inputs[0]).splits;
  return p.tokens && splits.size() == 1 && splits[0].axis == position_axis
             ? attend_with_own_queries(p, node)
             : attend_with_own_heads(p, node);
}

const Op flash_attn_op{.name = "flash_attn",
                       .gradient = attention_gradient,
                       .layout = attention_layout,
                       .flops = attention_flops,
                       .attention = true};

void check_attention(const Builder& b, const Shape& q, const Shape& k, const Shape& v,
                     const AttentionOptions& options) {
  if (q.size() != 4 || k.size() != 4 || v.size() != 4 || k[0] != q[0] || q[2] % k[2] != 0 ||
      k[3] != q[3] || !std::equal(k.begin(), k.end() - 1, v.begin())) {
    throw b
        .error("`flash_attn` can't take q, k and v of shapes {}, {} and {}", describe(q),
               describe(k), describe(v))
        .note(
            "q is [batch, queries, heads, head_dim] and k is [batch, keys, kv_heads, head_dim], "
            "where kv_heads divides heads; v is like k, but may have another head_dim");
  }
  if (q[1] > k[1] && (options.causal || options.window > 0 || options.documents)) {
    throw b.error("`flash_attn` has {} queries, but only {} keys", q[1], k[1])
        .note("under a mask, the queries are at the last positions of the keys");
  }
  if (options.documents && options.documents->shape() != Shape{k[0], k[1]}) {
    throw b.error("`flash_attn` can't keep documents apart in a k of shape {}", describe(k))
        .note(fmt::format("`data.documents` is `isolated`, so its first two axes must be those "
                          "of the batch, {}",
                          describe(options.documents->shape())));
  }
  if (options.sinks && options.sinks->shape() != Shape{q[2]}) {
    throw b.error("`flash_attn` takes `sinks` of shape [{}], one for each head, but was given {}",
                  q[2], describe(options.sinks->shape()));
  }
}

}  // namespace

Value flash_attn(Builder& b, const Value& q, const Value& k, const Value& v,
                 const AttentionOptions& options) {
  check_attention(b, q.shape(), k.shape(), v.shape(), options);
  const DType dtype =
      q.dtype() == k.dtype() && q.dtype() == v.dtype() ? q.dtype() : b.graph.precision;
  std::vector<Value> inputs;
  for (const Value* input : {&q, &k, &v}) {
    b.need_floats("flash_attn", *input);
    inputs.push_back(dense_rows(b, cast(b, *input, dtype)));
  }
  if (options.documents) inputs.push_back(dense(b, *options.documents));
  if (options.sinks) inputs.push_back(dense(b, cast(b, *options.sinks, DType::f32)));
  const int64_t keys = k.shape()[position_axis];
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape()[3])));
  const kernel::AttentionOptions by{
      .scale = static_cast<float>(scale),
      .causal = options.causal,
      .mask = dropout_mask(b, flash_attn_op, options.dropout),
      .isolated = options.documents.has_value(),
      .window = options.window < keys ? options.window : 0,
      .soft_cap = options.soft_cap,
      .first_query = std::max<int64_t>(keys - q.shape()[position_axis], 0)};
  return add_attention(b, flash_attn_op, {by, options.sinks.has_value()}, std::move(inputs));
}

}  // namespace ppl::ops
