// Fused attention, which never holds the whole matrix of scores.
// q, y: [batch, seq, heads, d]  k, v: [batch, seq, kv_heads, d]

#include <algorithm>
#include <cmath>
#include <numeric>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

std::span<const Value> qkv(const Node& node) { return std::span(node.inputs).first(3); }
// One input if they are isolated, or else none.
std::span<const Value> documents(const Node& node) { return std::span(node.inputs).subspan(3); }

// Of one product as large as q times k; a causal mask leaves half of it.
double product_flops(const Value& q, const kernel::AttentionOptions& by) {
  return (by.causal ? 1.0 : 2.0) * static_cast<double>(q.elements()) *
         static_cast<double>(q.shape()[1]);
}

double attention_flops(const Node& node) {
  return 2 * product_flops(node.inputs[0], node.operation<kernel::Attention>().by);
}

// Four gradients, and the scores again.
double attention_grad_flops(const Node& node) {
  return 5 * product_flops(node.inputs[1], node.operation<kernel::AttentionGrad>().by);
}

const Op attention_grad_op{
    .name = "flash_attn_grad", .flops = attention_grad_flops, .attention = true};

Gradients attention_gradient(Builder& b, const Backward& call) {
  std::vector inputs{dense_rows(b, call.dy())};
  std::vector<Tensor> outputs;
  for (const Value& input : qkv(call.node)) {
    inputs.push_back(input);
    outputs.push_back(b.tensor(input.dtype(), input.shape()));
  }
  inputs.insert(inputs.end(), call.outputs.begin(), call.outputs.end());
  for (const Value& input : documents(call.node)) inputs.push_back(input);
  const kernel::AttentionGrad operation{call.node.operation<kernel::Attention>().by,
                                        b.graph.deterministic};
  const Value dq = b.add(attention_grad_op, operation, inputs, outputs);
  Gradients gradients{dq, b.graph.output(dq.node, 1), b.graph.output(dq.node, 2)};
  gradients.resize(call.node.inputs.size());
  return gradients;
}

// Heads are independent. Each rank needs whole groups of them, or a part of one group, whose keys
// and values it then shares with its neighbours.
Results attention_layout(Partitioner& p, const Node& node) {
  constexpr int head_axis = 2;
  const Shape& shape = node.inputs[0].shape();
  const int64_t heads = shape[head_axis];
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

  const auto by_heads = [&](int64_t count) {
    const MeshAxis over = coarsened(finest.over, static_cast<int32_t>(std::gcd(count, ways)));
    return over.size == 1 ? Layout::of({}) : Layout::of({{head_axis, over, 1, finest.origin}});
  };
  std::vector<Value> inputs;
  for (const Value& x : qkv(node)) {
    inputs.push_back(dense_rows(p.b, p.get(x, by_heads(x.shape()[head_axis]))));
  }
  for (const Value& x : documents(node)) inputs.push_back(p.get(x));
  const Layout queries = by_heads(heads);
  auto operation = node.operation<kernel::Attention>();
  operation.by.mask.slice = queries.splits[0].on(1).slice({shape[0], heads, shape[1], shape[1]});
  const std::vector outputs{p.b.tensor(inputs[0].dtype(), inputs[0].shape()),
                            p.b.tensor(DType::f32, {shape[0], heads / ways, shape[1]})};
  return {{p.b.add(*node.op, operation, inputs, outputs), queries}};
}

const Op flash_attn_op{.name = "flash_attn",
                       .gradient = attention_gradient,
                       .layout = attention_layout,
                       .flops = attention_flops,
                       .attention = true};

}  // namespace

Value flash_attn(Builder& b, const Value& q, const Value& k, const Value& v,
                 const AttentionOptions& options) {
  const Shape& shape = q.shape();
  if (q.axes() != 4 || k.axes() != 4 || k.shape() != v.shape() || shape[2] % k.shape()[2] != 0 ||
      k.shape() != Shape{shape[0], shape[1], k.shape()[2], shape[3]}) {
    throw b
        .error("`flash_attn` can't take q, k and v of shapes {}, {} and {}", describe(shape),
               describe(k.shape()), describe(v.shape()))
        .note(
            "q is [batch, seq, heads, head_dim], and k and v are [batch, seq, kv_heads, "
            "head_dim], where kv_heads divides heads");
  }
  const DType dtype =
      q.dtype() == k.dtype() && q.dtype() == v.dtype() ? q.dtype() : b.graph.precision;
  std::vector<Value> inputs;
  for (const Value* input : {&q, &k, &v}) {
    b.need_floats("flash_attn", *input);
    inputs.push_back(dense_rows(b, cast(b, *input, dtype)));
  }
  if (options.documents) {
    if (options.documents->shape() != Shape{shape[0], shape[1]}) {
      throw b.error("`flash_attn` can't keep documents apart in a q of shape {}", describe(shape))
          .note(fmt::format("`data.documents` is `isolated`, so its first two axes must be those "
                            "of the batch, {}",
                            describe(options.documents->shape())));
    }
    inputs.push_back(dense(b, *options.documents));
  }
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(shape[3])));
  const kernel::AttentionOptions by{static_cast<float>(scale), options.causal,
                                    dropout_mask(b, flash_attn_op, options.dropout),
                                    options.documents.has_value()};
  return b.add(flash_attn_op, kernel::Attention{by}, inputs,
               {b.tensor(dtype, shape), b.tensor(DType::f32, {shape[0], shape[2], shape[1]})});
}

}  // namespace ppl::ops
