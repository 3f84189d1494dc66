#include "interp/compiler/meaning/mark_sublayers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

// For each of the nodes [first, end), the last of them that reads a tensor which it reads too.
std::vector<NodeId> find_last_sharers(const Graph& graph, NodeId first, NodeId end) {
  std::vector<NodeId> sharers(end - first, no_id);
  std::map<std::pair<NodeId, int32_t>, NodeId> last_readers;
  for (NodeId id = end; id-- > first;) {
    // A route's counts are on the host of the rank that sorted its rows.
    if (graph.nodes[id].operation_if<kernel::Combine>())
      sharers[graph.nodes[id].inputs[1].node - first] = id;
    for (const Value& input : graph.nodes[id].inputs) {
      const Value& base = graph.base(input);
      if (base.dtype() == DType::i32 || graph.nodes[base.node].op->role == Role::constant) continue;
      const NodeId last = last_readers.try_emplace({base.node, base.output}, id).first->second;
      sharers[id - first] = std::max(sharers[id - first], last);
    }
  }
  return sharers;
}

// The node that starts the second sublayer, or else `end`. Of the points where no tensor is read on
// both sides, it is the one that divides the FLOPs most evenly. Under `tp`, the readers of a tensor
// in one sublayer add their gradients before those travel, so parting them would cost a collective.
NodeId find_middle(const Graph& graph, NodeId first, NodeId end) {
  const std::vector<NodeId> sharers = find_last_sharers(graph, first, end);
  double total = 0;
  for (NodeId id = first; id < end; ++id) total += flops_of(graph.nodes[id]);

  NodeId middle = end;
  double before = 0;
  double best_lighter = 0;
  NodeId reach = first;
  for (NodeId id = first; id < end; ++id) {
    before += flops_of(graph.nodes[id]);
    reach = std::max(reach, sharers[id - first]);
    const double lighter = std::min(before, total - before);
    if (reach > id || lighter <= best_lighter) continue;
    best_lighter = lighter;
    middle = id + 1;
  }
  return middle;
}

}  // namespace

Graph mark_sublayers(Graph graph) {
  const auto start_of = [&](int32_t layer) {
    const auto is_earlier = [&](const Node& node) { return node.origin.layer() < layer; };
    return static_cast<NodeId>(std::ranges::partition_point(graph.nodes, is_earlier) -
                               graph.nodes.begin());
  };
  for (int32_t layer = 0; layer < graph.layers; ++layer) {
    const NodeId end = start_of(layer + 1);
    for (NodeId id = find_middle(graph, start_of(layer), end); id < end; ++id)
      ++graph.nodes[id].origin.sublayer;
  }
  return graph;
}

}  // namespace ppl
