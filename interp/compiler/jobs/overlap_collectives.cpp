#include "interp/compiler/jobs/overlap_collectives.h"

#include <algorithm>

#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

using Nodes = std::vector<NodeId>;

void move_to_end(Nodes& list, Nodes& more) {
  list.insert(list.end(), more.begin(), more.end());
  more.clear();
}

bool is_over_replicas(const Graph& graph, const Node& node) {
  return node.collective() && graph.mesh.spans(node.collective()->over, &Mesh::dp);
}

bool in_one_pass_of_a_layer(const Node& a, const Node& b) {
  return a.origin.layer() == b.origin.layer() && a.stage == b.stage &&
         (a.job == JobKind::forward) == (b.job == JobKind::forward);
}

// Whether each node leads to accumulators alone, by way of no tensor-parallel collective.
std::vector<bool> find_off_critical_path(const Graph& graph) {
  std::vector<bool> can_wait(graph.size(), true);
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (node.job == JobKind::forward || (node.collective() && !is_over_replicas(graph, node))) {
      can_wait[id] = false;
    }
    for (const Value& input : node.inputs) {
      if (!can_wait[id] || !in_one_pass_of_a_layer(graph.nodes[input.node], node)) {
        can_wait[input.node] = false;
      }
    }
  }
  return can_wait;
}

Nodes delay_weight_gradients(const Graph& graph) {
  const std::vector<bool> can_wait = find_off_critical_path(graph);
  Nodes order;
  Nodes waiting;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op->role == Role::compute && !waiting.empty() &&
        !in_one_pass_of_a_layer(graph.nodes[waiting.back()], node)) {
      move_to_end(order, waiting);
    }
    (can_wait[id] && node.op->role == Role::compute ? waiting : order).push_back(id);
    if (node.collective() && !node.replay && !can_wait[id] && !is_over_replicas(graph, node)) {
      move_to_end(order, waiting);
    }
  }
  move_to_end(order, waiting);
  return order;
}

Nodes stagger_layers(const Graph& graph) {
  struct Stretch {
    Nodes gathers, work, additions;
  };
  Nodes order;
  std::vector<Stretch> stretches(1);
  const Node* previous = nullptr;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op->role != Role::compute) {
      order.push_back(id);
      continue;
    }
    if (previous && !in_one_pass_of_a_layer(*previous, node)) stretches.emplace_back();
    previous = &node;
    const Node& source = graph.nodes[node.inputs[0].node];
    Stretch& own = stretches.back();
    (is_over_replicas(graph, node) && source.weight_use()           ? own.gathers
     : node.accumulator != no_id && is_over_replicas(graph, source) ? own.additions
                                                                    : own.work)
        .push_back(id);
  }
  for (size_t i = 0; i < stretches.size(); ++i) {
    move_to_end(order, stretches[i].gathers);
    if (i + 1 < stretches.size()) move_to_end(order, stretches[i + 1].gathers);
    move_to_end(order, stretches[i].work);
    if (i > 0) move_to_end(order, stretches[i - 1].additions);
  }
  move_to_end(order, stretches.back().additions);
  return order;
}

}  // namespace

Graph overlap_collectives(Graph graph) {
  if (graph.mesh.tp > 1) graph.rearrange(delay_weight_gradients(graph));
  const auto is_of_zero = [&](const Node& node) { return is_over_replicas(graph, node); };
  if (std::ranges::any_of(graph.nodes, is_of_zero)) graph.rearrange(stagger_layers(graph));
  return graph;
}

}  // namespace ppl
