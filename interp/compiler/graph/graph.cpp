#include "interp/compiler/graph/graph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "interp/compiler/graph/op.h"
#include "support/diagnostic.h"

namespace ppl {

Attributes::Attributes(const Attributes& other) = default;
Attributes::Attributes(Attributes&& other) noexcept = default;
Attributes& Attributes::operator=(const Attributes& other) = default;
Attributes& Attributes::operator=(Attributes&& other) noexcept = default;
Attributes::~Attributes() = default;

std::span<const Node> Node::members() const {
  return fusion ? std::span(fusion->members) : std::span(this, 1);
}

// Merged products have no maker but themselves.
const Node& Node::maker(size_t output) const {
  return fusion && !fusion->makers.empty() ? fusion->members[fusion->makers[output]] : *this;
}

// This is all that ZeRO is. Its collectives are what it takes to go from one layout to another.
Variable Graph::variable_like(WeightId weight, Variable::Kind kind, DType dtype) const {
  using enum Variable::Kind;
  const int sharded_from = kind == optimizer ? 1 : kind == gradients ? 2 : 3;
  const Weight& like = this->weights[weight];
  const bool sharded = mesh.zero >= sharded_from && replicas_of(weight).size > 1 && !like.is_buffer;
  const MeshAxis shards = sharded ? replicas_of(weight) : MeshAxis{};
  const int64_t slice_elements = count_elements(like.local_shape());
  return {.name = like.path(),
          .kind = kind,
          .dtype = dtype,
          .elements = (slice_elements + shards.size - 1) / shards.size,
          .on_host = kind == optimizer && optimizer_on_host && !like.is_buffer,
          .owner = weight,
          .shape = like.shape,
          .shard = {like.slice(), shards, slice_elements, like.experts_over}};
}

std::vector<Value> Graph::results_of(NodeId node) const {
  std::vector<Value> results = nodes[node].results;
  for (Value& result : results) result.node = node;
  if (!results.empty()) return results;
  for (int32_t i = 0; i < std::ssize(nodes[node].outputs); ++i) results.push_back(output(node, i));
  return results;
}

std::vector<VariableId> Graph::accumulators_of(const Node& node) const {
  if (node.accumulator == no_id) return {};
  std::vector<VariableId> all = node.stored_in;
  std::erase(all, no_id);
  int64_t left = node.outputs.back().elements();
  for (VariableId id = node.accumulator; id != no_id && left > 0; id = variable(id).next) {
    all.push_back(id);
    left -= variable(id).elements;
  }
  return all;
}

const Value& Graph::base(const Value& value) const {
  const Value* behind = &value;
  while (nodes[behind->node].op->role == Role::view) behind = &nodes[behind->node].inputs.front();
  return *behind;
}

std::vector<std::vector<NodeId>> Graph::readers() const {
  std::vector<std::vector<NodeId>> readers(nodes.size());
  for (NodeId id = 0; id < size(); ++id) {
    for (const Value& input : nodes[id].inputs) {
      std::vector<NodeId>& list = readers[input.node];
      if (list.empty() || list.back() != id) list.push_back(id);
    }
  }
  return readers;
}

std::vector<bool> Graph::find_trained() const {
  std::vector<bool> trained(nodes.size());
  const auto is_trained = [&](const Value& x) -> bool { return trained[x.node]; };
  for (NodeId id = 0; id < size(); ++id) {
    const Node& node = nodes[id];
    const Weight* weight = node.weight_use() ? &weights[node.weight_use()->weight] : nullptr;
    trained[id] = weight ? !weight->frozen && !weight->is_buffer
                         : node.op->gradient && std::ranges::any_of(node.inputs, is_trained);
  }
  return trained;
}

Graph Graph::empty_copy() {
  std::vector<Node> own = std::exchange(nodes, {});
  Graph copy = *this;
  nodes = std::move(own);
  return copy;
}

void Graph::add_variant(Graph other, int32_t variant) {
  const NodeId first = size();
  for (Node& node : other.nodes) {
    node.variant = variant;
    for (Value& input : node.inputs) input.node += first;
    if (node.origin.forward != no_id) node.origin.forward += first;
    nodes.push_back(std::move(node));
  }
}

// It works in place, since a second list would take most of the time.
void Graph::rearrange(const std::vector<NodeId>& order) {
  std::vector<NodeId> renumbered(nodes.size(), no_id);
  NodeId kept = 0;
  for (const NodeId id : order) {
    Node& node = nodes[id];
    for (Value& input : node.inputs) {
      input.node = renumbered[input.node];
      if (input.node == no_id) throw InternalError("{} precedes its input", node.op->name);
    }
    renumbered[id] = kept++;
    if (node.origin.forward != no_id) node.origin.forward = renumbered[node.origin.forward];
  }
  for (Mean& mean : means) {
    for (Value* x : {&mean.values, &mean.weights}) {
      if (x->node != no_id) x->node = renumbered[x->node];
    }
  }
  // A node displaces the one at its new index, which then moves on, unless it is dropped.
  for (NodeId id = 0; id < size(); ++id) {
    NodeId to = std::exchange(renumbered[id], no_id);
    if (to == no_id || to == id) continue;
    while (renumbered[to] != no_id) {
      std::swap(nodes[id], nodes[to]);
      to = std::exchange(renumbered[to], no_id);
    }
    if (to != id) nodes[to] = std::move(nodes[id]);
  }
  nodes.resize(kept);
}

std::vector<Route> list_routes(const Graph& graph) {
  std::vector<Route> routes(graph.routes);
  for (const Node& node : graph.nodes) {
    if (const Route* route = node.counted_route()) routes[route->id] = *route;
  }
  return routes;
}

std::string describe(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace ppl
