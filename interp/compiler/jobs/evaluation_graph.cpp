#include "interp/compiler/jobs/evaluation_graph.h"

#include <algorithm>

#include "interp/compiler/graph/model_state.h"
#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

// What some nodes need, in one variant.
std::vector<NodeId> find_needed(const Graph& graph, const auto& is_wanted) {
  std::vector<bool> read(graph.size());
  std::vector<NodeId> needed;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const bool completes =
        node.loop != no_id && node.adds_to_input && read[node.inputs.back().node];
    if (node.variant > 0 || !(is_wanted(node) || read[id] || completes || node.counted_route()))
      continue;
    for (const Value& input : node.inputs) read[input.node] = true;
    needed.push_back(id);
  }
  std::ranges::reverse(needed);
  return needed;
}

void drop_dropout(Node& node) {
  auto* operation = std::get_if<kernel::Operation>(&node.attributes);
  if (!operation) return;
  if (auto* map = std::get_if<kernel::Map>(operation)) map->mask.rate = 0;
  if (auto* attention = std::get_if<kernel::Attention>(operation)) attention->by.mask.rate = 0;
}

// The weights are still gathered, and the ranks still agree on the means.
ModelState without_training(const ModelState& trained) {
  ModelState state{.inputs = trained.inputs, .outputs = trained.outputs, .update = trained.update};
  std::vector<NodeId> nodes;
  for (NodeId id = 0; id < state.update.size(); ++id) {
    const Node& node = state.update.nodes[id];
    if (node.job == JobKind::gather_weights || node.origin.variable == no_id) nodes.push_back(id);
  }
  state.update.rearrange(nodes);
  return state;
}

}  // namespace

Graph evaluation_graph(Graph training) {
  // The backward pass adds the means up, and may compute them too.
  training.rearrange(find_needed(training, [&](const Node& node) {
    return node.accumulator != no_id && training.variable(node.accumulator).owner == no_id;
  }));
  training.variants.clear();
  training.state = std::make_shared<const ModelState>(without_training(*training.state));
  for (Node& node : training.nodes) {
    node.job = JobKind::forward;
    drop_dropout(node);
  }
  return training;
}

Graph prefill_graph(Graph forward) {
  forward.rearrange(find_needed(forward, fills_cache));
  return forward;
}

}  // namespace ppl
