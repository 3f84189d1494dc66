#include "interp/compiler/meaning/fold_views.h"

#include "interp/compiler/graph/op.h"

namespace ppl {

Graph fold_views(Graph graph) {
  for (Node& node : graph.nodes) {
    for (Value& input : node.inputs) {
      const Value& base = graph.base(input);
      input.output = base.output;
      input.node = base.node;
    }
  }

  std::vector<bool> live(graph.size());
  std::vector<NodeId> order;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!live[id] && !has_effect(graph.nodes[id])) continue;
    order.push_back(id);
    for (const Value& input : graph.nodes[id].inputs) live[input.node] = true;
  }
  graph.rearrange({order.rbegin(), order.rend()});
  graph.nodes.shrink_to_fit();  // Most were views.
  for (Mean& mean : graph.means) mean.values = mean.weights = {};
  return graph;
}

}  // namespace ppl
