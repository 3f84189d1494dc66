#include "interp/compiler/jobs/gather_weights.h"

#include <map>
#include <tuple>

#include "interp/compiler/graph/ops.h"

namespace ppl {

Graph gather_weights(Graph graph) {
  if (!graph.variable(0).is_sharded()) return graph;
  Builder b(graph);
  std::map<std::tuple<WeightId, int32_t, JobKind>, NodeId> gathers;
  std::vector<NodeId> order;
  for (NodeId id = 0, count = graph.size(); id < count; ++id) {
    for (size_t i = 0; i < graph.nodes[id].inputs.size(); ++i) {
      const Node& reader = graph.nodes[id];
      const NodeId leaf = reader.inputs[i].node;
      const WeightUse* use = graph.nodes[leaf].weight_use();
      if (!use) continue;
      const auto [gather, fresh] =
          gathers.try_emplace({use->weight, reader.origin.sublayer, reader.job}, graph.size());
      if (fresh) {
        const int32_t stage = reader.stage;
        const Variable& weight = graph.variable(use->weight);
        b.origin = reader.origin;
        b.job = reader.job;
        ops::all_gather(b, {leaf, 0, Tensor::dense(weight.dtype, {weight.elements})},
                        weight.shard.shards);
        graph.nodes.back().stage = stage;
        order.push_back(gather->second);
      }
      graph.nodes[id].inputs[i].node = gather->second;
    }
    order.push_back(id);
  }
  graph.rearrange(order);
  return graph;
}

}  // namespace ppl
