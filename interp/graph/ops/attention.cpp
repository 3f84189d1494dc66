// Fused attention, which never holds the whole matrix of scores.
// q, y: [batch, seq, heads, d]  k, v: [batch, seq, kv_heads, d]

#include <cmath>

#include "interp/graph/ops.h"

namespace ppl::ops {
namespace {

// Of one product as large as q times k; a causal mask leaves half of it.
double product_flops(const Value& q, const kernel::Attending& by) {
  return (by.causal ? 1.0 : 2.0) * static_cast<double>(q.elements()) *
         static_cast<double>(q.shape()[1]);
}

double flops(const Node& node) {
  return 2 * product_flops(node.inputs[0], node.operation<kernel::Attention>().by);
}

// Four gradients, and the scores again.
double grad_flops(const Node& node) {
  return 5 * product_flops(node.inputs[1], node.operation<kernel::AttentionGrad>().by);
}

const Op grad_op{.name = "flash_attn_grad", .flops = grad_flops};

Gradients gradient(Builder& b, const Backward& call) {
  std::vector inputs{dense_rows(b, call.dy())};
  std::vector<Tensor> outputs;
  for (const Value& input : call.node.inputs) {
    inputs.push_back(input);
    outputs.push_back(b.tensor(input.dtype(), input.shape()));
  }
  inputs.insert(inputs.end(), call.outputs.begin(), call.outputs.end());
  const kernel::AttentionGrad operation{call.node.operation<kernel::Attention>().by,
                                        b.graph.deterministic};
  const Value dq = b.add(grad_op, operation, inputs, outputs);
  return {dq, b.graph.output(dq.node, 1), b.graph.output(dq.node, 2)};
}

const Op flash_attn_op{.name = "flash_attn", .gradient = gradient, .flops = flops};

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
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(shape[3])));
  const kernel::Attending by{static_cast<float>(scale), options.causal,
                             dropout_mask(b, flash_attn_op, options.dropout, options.seed)};
  return b.add(flash_attn_op, kernel::Attention{by}, inputs,
               {b.tensor(dtype, shape), b.tensor(DType::f32, {shape[0], shape[2], shape[1]})});
}

}  // namespace ppl::ops
