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

// Whether each node leads to accumulators alone, by way of no collective of activations.
std::vector<bool> find_off_critical_path(const Graph& graph) {
  std::vector<bool> can_wait(graph.size(), true);
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (node.job == JobKind::forward || (node.collective() && !node.of_zero)) {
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
    if (node.collective() && !node.replay && !can_wait[id] && !node.of_zero) {
      move_to_end(order, waiting);
    }
  }
  move_to_end(order, waiting);
  return order;
}

// A gather changes no bit, so one whose blocks nobody takes as they come needs only one call.
void join_idle_turns(Graph& graph) {
  std::vector<bool> is_taken(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    Node& node = graph.nodes[id];
    if (!node.in_turn) continue;
    is_taken[node.inputs[0].node] = true;
    if (node.collective() && node.collective()->kind == Collective::Kind::all_gather)
      node.in_turn = is_taken[id];
  }
}

}  // namespace

Graph overlap_collectives(Graph graph) {
  if (graph.mesh.tp == 1 && graph.mesh.cp == 1 && graph.mesh.ep == 1) return graph;
  join_idle_turns(graph);
  graph.rearrange(delay_weight_gradients(graph));
  return graph;
}

}  // namespace ppl
