// What a microbatch adds to a buffer's total. `differentiate` accumulates it as it would a
// gradient.

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

// x [batch, seq, n] -> [batch, n]. Each replica keeps its own tokens' term, since the step adds up
// all the replicas' anyway. The ranks of `tp` each get the whole sum.
Results own_tokens_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const Split* held = p.layout(x).split_on(1);
  if (!p.tokens && !(held && held->over == p.group)) return {};
  const Layout layout = Layout::of({p.tokens ? *p.tokens : *held});
  const Value own = dense(p.b, fill_padding(p.b, p.get(x, layout), x.shape(), layout, 0));
  const Value term = p.b.add(*node.op, node.attributes, {own}, node.outputs);
  return {p.tokens ? Placed{term, Layout::of({})} : Placed{all_reduce(p.b, term, p.group), {}}};
}

const Op own_tokens_op{
    .name = "tally", .layout = own_tokens_layout, .reduction = true, .always_placed = true};
const Op tally_op{.name = "tally", .role = Role::view};

}  // namespace

void tally(Builder& b, WeightId buffer, const Value& x) {
  const Value tokens =
      reshape(b, dense(b, cast(b, x, DType::f32)), {x.shape()[0], x.shape()[1], -1});
  const Value sums =
      b.add(own_tokens_op, kernel::Sum{}, {tokens}, DType::f32, {x.shape()[0], tokens.shape()[2]});
  b.add(tally_op, Shape{buffer}, {sums}, {sums.tensor});
}

WeightId tallied_by(const Node& node) {
  return node.op == &tally_op ? static_cast<WeightId>(std::get<Shape>(node.attributes)[0]) : no_id;
}

}  // namespace ppl::ops
