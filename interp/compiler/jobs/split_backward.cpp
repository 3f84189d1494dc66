#include "interp/compiler/jobs/split_backward.h"

#include <algorithm>

#include "interp/compiler/graph/op.h"

namespace ppl {

Graph split_backward(Graph graph) {
  std::vector<bool> urgent(graph.variables->size());  // One kind of job makes all of a sum.
  for (const Node& node : graph.nodes) {
    if (node.urgent && node.accumulator != no_id) urgent[node.accumulator] = true;
  }
  std::vector<bool> awaited(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (node.urgent || (node.accumulator != no_id && urgent[node.accumulator])) awaited[id] = true;
    for (const Value& input : node.inputs) {
      if (awaited[id] || graph.nodes[input.node].stage != node.stage) awaited[input.node] = true;
    }
  }

  for (NodeId id = 0; id < graph.size(); ++id) {
    Node& node = graph.nodes[id];
    if (node.job == JobKind::forward || node.op->role != Role::compute || awaited[id]) continue;
    const auto reads = [&](JobKind part) {
      return std::ranges::any_of(node.inputs, [&](const Value& input) {
        const Node& source = graph.nodes[input.node];
        return source.op->role == Role::compute && source.job == part;
      });
    };
    const bool early = node.op->reduction || (node.replay && reads(JobKind::input));
    if (!early || reads(JobKind::weight)) node.job = JobKind::weight;
  }
  return graph;
}

std::vector<bool> find_late_sums(const Graph& graph) {
  std::vector<bool> late(graph.variables->size());
  for (const Node& node : graph.nodes) {
    if (node.job != JobKind::weight) continue;
    for (const VariableId sum : graph.accumulators_of(node)) late[sum] = true;
  }
  return late;
}

Graph split_variants_alike(Graph graph) {
  const std::vector<bool> late = find_late_sums(graph);
  for (Node& node : graph.nodes) {
    if (node.accumulator != no_id && late[node.accumulator]) node.job = JobKind::weight;
  }
  return graph;
}

}  // namespace ppl
