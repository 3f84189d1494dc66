#include "interp/compiler/meaning/halve_layers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "interp/compiler/graph/op.h"
#include "support/diagnostic.h"

namespace ppl {
namespace {

// For each of the nodes [first, end), the last of them that reads a tensor which it reads too.
std::vector<NodeId> find_last_sharers(const Graph& graph, NodeId first, NodeId end) {
  std::vector<NodeId> sharers(end - first, no_id);
  std::map<std::pair<NodeId, int32_t>, NodeId> last_readers;
  for (NodeId id = end; id-- > first;) {
    for (const Value& input : graph.nodes[id].inputs) {
      const Value& base = graph.base(input);
      if (base.dtype() == DType::i32 || graph.nodes[base.node].op->role == Role::constant) continue;
      const NodeId last = last_readers.try_emplace({base.node, base.output}, id).first->second;
      sharers[id - first] = std::max(sharers[id - first], last);
    }
  }
  return sharers;
}

// The node that starts the second half: of the places where no tensor is read on both sides, the
// one that divides the products most evenly. Under `tp`, the readers of a tensor in one piece add
// their gradients before those travel, so parting them would change a rounding.
std::optional<NodeId> find_middle(const Graph& graph, NodeId first, NodeId end) {
  const std::vector<NodeId> sharers = find_last_sharers(graph, first, end);
  double total = 0;
  for (NodeId id = first; id < end; ++id) total += flops_of(graph.nodes[id]);

  std::optional<NodeId> middle;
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

Graph halve_layers(Graph graph) {
  const auto start_of = [&](int32_t piece) {
    const auto is_earlier = [&](const Node& node) { return node.origin.piece < piece; };
    return static_cast<NodeId>(std::ranges::partition_point(graph.nodes, is_earlier) -
                               graph.nodes.begin());
  };
  std::vector<NodeId> starts;  // Of the new pieces, from 1 on.
  for (int32_t layer = 0; layer < graph.layers; ++layer) {
    const NodeId first = start_of(layer + 1);
    const NodeId end = start_of(layer + 2);
    starts.insert(starts.end(), {first, find_middle(graph, first, end).value_or(end)});
  }
  starts.push_back(start_of(graph.layers + 1));

  for (NodeId id = 0; id < graph.size(); ++id) {
    graph.nodes[id].origin.piece =
        static_cast<int32_t>(std::ranges::upper_bound(starts, id) - starts.begin());
  }
  graph.pieces_per_layer = 2;
  return graph;
}

LayerCounts keep_whole(const Graph& graph, LayerCounts counts, const Span* given) {
  if (graph.pieces_per_layer == 1) return counts;
  std::vector<bool> filled(graph.layer_pieces() + 2);
  for (const Node& node : graph.nodes) filled[node.origin.piece] = true;
  int placed = 0;
  int end = 0;
  for (int& count : counts) {
    end += count;
    const bool lacks_middle = end % 2 == 1 && !filled[end + 1];
    if (lacks_middle && given) {
      throw Diagnostic(*given, "layer {} can't be cut in halves", end / 2)
          .note(
              "that takes a place between two products where no tensor is read on both sides, "
              "as there is between two residual branches");
    }
    count = end + (lacks_middle ? 1 : 0) - placed;
    placed += count;
  }
  return counts;
}

}  // namespace ppl
