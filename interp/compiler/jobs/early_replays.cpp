#include "interp/compiler/jobs/early_replays.h"

#include <algorithm>
#include <map>

#include "interp/compiler/graph/op.h"

namespace ppl {

bool reads_later_stage(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.inputs, [&](const Value& input) {
    const Node& source = graph.nodes[input.node];
    return source.op->role == Role::compute && source.stage > node.stage;
  });
}

Graph hoist_replays(Graph graph) {
  // The first node of each stage's backward pass. If it is in W, no I job comes between.
  std::map<int32_t, NodeId> heads;
  std::vector<std::pair<NodeId, NodeId>> places;  // The node that each goes before, and itself.
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool backward = node.op->role == Role::compute && node.job != JobKind::forward;
    const NodeId head = backward ? heads.try_emplace(node.stage, id).first->second : id;
    const Node& first = graph.nodes[head];
    const auto is_ready = [&](const Value& input) { return places[input.node].first < 2 * head; };
    const bool hoisted = node.replay && node.origin.layer() == first.origin.layer() &&
                         node.job == first.job && std::ranges::all_of(node.inputs, is_ready);
    places.emplace_back(hoisted ? 2 * head - 1 : 2 * id, id);
  }
  std::ranges::sort(places);
  std::vector<NodeId> order;
  for (const auto& [place, id] : places) order.push_back(id);
  graph.rearrange(order);
  return graph;
}

}  // namespace ppl
