// Tokens go to their experts as sorted rows, and come back as a weighted sum. Each rank sorts its
// own tokens, so the rows are no slice of a whole tensor: they have a nominal count, until
// `split_experts` gives them their real one.

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"
#include "interp/compiler/graph/rows.h"
#include "kernels/map.h"

namespace ppl::ops {
namespace {

Gradients all_to_all_gradient(Builder& b, const Backward& call);
Gradients dispatch_gradient(Builder& b, const Backward& call);
Gradients combine_gradient(Builder& b, const Backward& call);

// Padding chooses no expert.
Results group_rows_layout(Partitioner& p, const Node& node) {
  if (!p.tokens) return {};
  const Value& choices = node.inputs[0];
  const Aligned own = p.align(node, {leading_axes(choices, 1)});
  const Layout layout = own.layout(leading_axes(choices, 1));
  const Value local = dense(p.b, fill_padding(p.b, own.inputs[0], choices.shape(), layout, -1));
  const Tensor each = p.b.tensor(DType::i32, local.shape());
  const NodeId id = p.b.add(*node.op, node.attributes, {local}, {each, each, node.outputs[2]}).node;
  return {{p.b.graph.output(id, 0), layout},
          {p.b.graph.output(id, 1), layout},
          {p.b.graph.output(id, 2), Layout::of({})}};
}

// That of tensors with a row for each token, as the ranks have sorted them.
Layout layout_of_tokens(const Partitioner& p, const Value& sorted, bool varying) {
  return p.layout(sorted).splits.empty() ? Layout{.varying = varying} : p.layout(sorted);
}

// Whether the ranks of `tp` have different slices of the experts that follow this node.
bool has_split_experts(const Partitioner& p, const Node& dispatch) {
  for (const Node* node = &dispatch; !node->operation_if<kernel::Combine>(); ++node) {
    const WeightUse* use = node->is_grouped()
                               ? p.whole.nodes[p.whole.base(node->inputs[1]).node].weight_use()
                               : nullptr;
    if (use && p.whole.weights[use->weight].split) return true;
  }
  return false;
}

// The ranks of `tp` add up their gradients once those are back at their tokens, which are fewer.
// On the other axes no two ranks have the same rows, even if their vectors are the same.
Results dispatch_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const bool varying = !p.is_tensor_parallel() || p.layout(x).varying || has_split_experts(p, node);
  const Value own = dense(p.b, p.get(x, layout_of_tokens(p, node.inputs[1], varying)));
  return {{p.b.add(*node.op, node.attributes, {own, p.get(node.inputs[1])}, node.outputs),
           {.varying = varying}}};
}

Results combine_layout(Partitioner& p, const Node& node) {
  const Value& rows = node.inputs[0];
  const Value& gates = node.inputs[2];
  const bool varying = p.layout(rows).varying || p.layout(gates).varying;
  const Layout layout = layout_of_tokens(p, node.inputs[1], varying);
  const Value y = p.b.add(
      *node.op, node.attributes,
      {p.get(rows, {.varying = varying}), p.get(node.inputs[1]), dense(p.b, p.get(gates, layout))},
      node.outputs[0].dtype, layout.local_shape(node.outputs[0].shape));
  const std::optional<MeshAxis> terms = std::exchange(p.unreduced, std::nullopt);
  return {terms ? p.reduce(y, *terms) : Placed{y, layout}};
}

const Op group_rows_op{.name = "group_rows", .layout = group_rows_layout, .chooses = true};
const Op read_counts_op{.name = "read_counts", .transparent = true};
const Op room_op{.name = "room", .role = Role::constant};
const Op all_to_all_op{.name = "all_to_all", .gradient = all_to_all_gradient, .transparent = true};
const Op dispatch_op{.name = "dispatch",
                     .gradient = dispatch_gradient,
                     .layout = dispatch_layout,
                     .always_placed = true};
const Op combine_op{.name = "combine",
                    .gradient = combine_gradient,
                    .layout = combine_layout,
                    .always_placed = true};
const Op gate_grad_op{.name = "gate_grad"};

// Of the node that sorts the rows.
enum Sorted : uint8_t { row_of_slot, slot_of_row, rows_of_expert };

Gradients all_to_all_gradient(Builder& b, const Backward& call) {
  using enum Collective::Kind;
  const auto [kind, over] = *call.node.collective();
  const Value& x = call.input(0);
  return {b.add(all_to_all_op, Collective{kind == to_experts ? from_experts : to_experts, over},
                {dense(b, call.dy())}, x.dtype(), x.shape())};
}

Gradients dispatch_gradient(Builder& b, const Backward& call) {
  const Value& x = call.input(0);
  const Value places = b.graph.output(call.input(1).node, row_of_slot);
  return {b.add(combine_op, kernel::Combine{}, {dense(b, call.dy()), places}, x.dtype(), x.shape()),
          std::nullopt};
}

Gradients combine_gradient(Builder& b, const Backward& call) {
  const Value& rows = call.input(0);
  const Value& places = call.input(1);
  const Value dy = dense(b, call.dy());
  const Value slots = b.graph.output(places.node, slot_of_row);
  return {b.add(dispatch_op, kernel::Dispatch{.gated = true}, {dy, slots, call.input(2)},
                rows.dtype(), rows.shape()),
          std::nullopt,
          b.add(gate_grad_op, kernel::GateGrad{}, {dy, rows, places}, DType::f32, places.shape())};
}

void check_route(Builder& b, const Value& x, const Value& choices, int64_t experts) {
  b.need_floats("route", x);
  b.need_axes("route", x, 1);
  if (choices.axes() != x.axes() ||
      !std::equal(x.shape().begin(), x.shape().end() - 1, choices.shape().begin())) {
    throw b
        .error("choices of shape {} don't go with vectors of shape {}", describe(choices.shape()),
               describe(x.shape()))
        .note("each vector has its choices along the last axis");
  }
  if (choices.shape().back() > kernel::most_choices) {
    throw b.error("a token may choose at most {} experts, but here chooses {}",
                  kernel::most_choices, choices.shape().back());
  }
  need_ids_below(b, "route", choices, experts);
}

// For the log: the rows for each expert, and the group's rows that are past their ranks' room.
void log_counts(Builder& b, const Route& route, const Value& counts) {
  using kernel::Arithmetic;
  const int64_t members = route.over.size;
  const Value all = reshape(b, cast(b, counts, DType::f32), {members, route.experts});
  const Value of_experts = sum(b, all, 0, 0, DType::f32);
  const Value of_ranks = sum(b, reshape(b, of_experts, {members, -1}), 1, 1, DType::f32);
  const Value room = b.add(room_op, kernel::fill(0), {}, DType::f32, {});
  const Value past =
      apply(b, kernel::Function::relu, arithmetic(b, Arithmetic::subtract, of_ranks, room));
  const std::vector parts{of_experts, sum(b, past, 0, 0, DType::f32)};
  b.graph.means.push_back({.name = "expert_load",
                           .per_sample = true,
                           .values = concat(b, parts, 1),
                           .weights = constant(b, 1, DType::f32, {1}),
                           .width = route.experts + 1,
                           .counts_rows = true});
}

}  // namespace

OpenRoute dispatch(Builder& b, const Value& x, const Value& choices, int64_t experts) {
  check_route(b, x, choices, experts);
  // The stride of a single row would mean nothing.
  const Route route{.id = b.graph.routes++,
                    .over = b.graph.mesh.expert_axis(),
                    .experts = experts,
                    .rows = choices.elements(),
                    .room = std::max<int64_t>(choices.elements(), 2)};
  const Tensor each = b.tensor(DType::i32, choices.shape());
  const Value places = b.add(group_rows_op, kernel::GroupRows{}, {dense(b, choices)},
                             {each, each, b.tensor(DType::i32, {experts})});
  Value counts = b.graph.output(places.node, rows_of_expert);
  if (route.over.size > 1) counts = all_gather(b, counts, route.over);
  b.add(read_counts_op, route, {counts}, DType::i32, {});
  log_counts(b, route, counts);

  const Shape shape{route.room, x.shape().back()};
  Value rows = b.add(dispatch_op, kernel::Dispatch{},
                     {dense(b, x), b.graph.output(places.node, slot_of_row)}, x.dtype(), shape);
  const NodeId dispatch = rows.node;
  if (route.over.size > 1) {
    const Collective there{Collective::Kind::to_experts, route.over};
    rows = b.add(all_to_all_op, there, {rows}, x.dtype(), shape);
  }
  return {route, places, dispatch, rows};
}

Value combine(Builder& b, const OpenRoute& open, const Value& rows, const Value& gates) {
  const Route& route = open.route;
  b.need_floats("route", gates);
  if (gates.shape() != open.places.shape()) {
    throw b.error("gates of shape {} don't go with choices of shape {}", describe(gates.shape()),
                  describe(open.places.shape()));
  }
  if (!is_float(rows.dtype()) || rows.axes() != 2 || rows.shape()[0] != route.room) {
    throw b.error(
        "the experts return {} {}, but must return a vector of floats for each of {} rows",
        name_of(rows.dtype()), describe(rows.shape()), route.room);
  }
  if (b.origin.sublayer != b.graph.nodes[open.dispatch].origin.sublayer)
    throw b.error("the experts of a `route` can't be the model's layers");
  Value back = dense(b, rows);
  defer_reduction(b, back);
  if (route.over.size > 1) {
    const Collective home{Collective::Kind::from_experts, route.over};
    back = b.add(all_to_all_op, home, {back}, rows.dtype(), rows.shape());
  }
  mark_rows(b.graph, route, open.dispatch, back, b.origin.span);
  Shape shape = gates.shape();
  shape.back() = rows.shape()[1];
  return b.add(combine_op, kernel::Combine{.gated = true}, {back, open.places, dense(b, gates)},
               rows.dtype(), shape);
}

bool is_room(const Node& node) { return node.op == &room_op; }

}  // namespace ppl::ops
