#include "interp/compiler/jobs/gather_weights.h"

#include <map>
#include <tuple>
#include <utility>

#include "interp/compiler/graph/ops.h"

namespace ppl {
namespace {

// Weights that are read as one matrix arrive one after another.
void gather(Builder& b, NodeId leaf) {
  const Node& weights = b.graph.nodes[leaf];
  const MeshAxis over = b.graph.variable(weights.variable_of(0)).shard.shards;
  std::vector shards = weights.inputs.empty() ? std::vector{b.graph.output(leaf)} : weights.inputs;
  for (Value& shard : shards) {
    const Variable& weight = b.graph.variable(b.graph.nodes[shard.node].variable_of(0));
    shard.tensor = Tensor::dense(weight.dtype, {weight.elements});
  }
  ops::coalesced(b, {Collective::Kind::all_gather, over}, shards);
  if (shards.size() == 1) return;
  Node& call = b.graph.nodes.back();
  int64_t offset = 0;
  for (const Tensor& part : std::exchange(call.outputs, b.graph.nodes[leaf].outputs)) {
    call.results.push_back({no_id, 0, part, offset});
    offset += part.elements();
  }
}

}  // namespace

Graph gather_weights(Graph graph) {
  if (graph.mesh.zero < 3) return graph;
  Builder b(graph);
  std::map<std::tuple<WeightId, int32_t, JobKind>, NodeId> gathers;
  std::vector<NodeId> order;
  for (NodeId id = 0, count = graph.size(); id < count; ++id) {
    for (size_t i = 0; i < graph.nodes[id].inputs.size(); ++i) {
      const Node& reader = graph.nodes[id];
      const NodeId leaf = reader.inputs[i].node;
      const WeightUse* use = graph.nodes[leaf].weight_use();
      if (!use || reader.weight_use() || !graph.variable(use->weight).is_sharded()) continue;
      const auto [call, fresh] =
          gathers.try_emplace({use->weight, reader.origin.sublayer, reader.job}, graph.size());
      if (fresh) {
        const int32_t stage = reader.stage;
        b.origin = reader.origin;
        b.job = reader.job;
        gather(b, leaf);
        graph.nodes.back().stage = stage;
        graph.nodes.back().of_zero = true;
        order.push_back(call->second);
      }
      graph.nodes[id].inputs[i].node = call->second;
    }
    order.push_back(id);
  }
  graph.rearrange(order);
  return graph;
}

}  // namespace ppl
