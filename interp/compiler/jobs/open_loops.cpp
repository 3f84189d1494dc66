#include "interp/compiler/jobs/open_loops.h"

#include <utility>
#include <vector>

#include "interp/compiler/graph/op.h"
#include "interp/compiler/jobs/fuse_elementwise.h"

namespace ppl {
namespace {

// Appends the nodes to the graph, and to the order.
void open_loop(Graph& graph, NodeId id, std::vector<NodeId>& order) {
  const Node overflow = graph.nodes[id];
  Graph round = fuse_elementwise(*overflow.round);
  std::vector<NodeId> ids(round.size());
  for (NodeId own = 0; own < round.size(); ++own) {
    if (round.nodes[own].op->role == Role::variable) continue;
    Node node = round.nodes[own];
    for (Value& x : node.inputs) {
      const Node& source = round.nodes[x.node];
      if (source.op->role == Role::variable) {
        const Value& outer = overflow.inputs[source.stored_in[0]];
        x = {outer.node, outer.output, x.tensor, outer.offset + x.offset};
      } else {
        x.node = ids[x.node];
      }
    }
    node.origin.route = overflow.origin.route;
    node.stage = overflow.stage;
    node.job = overflow.job;
    node.replay = overflow.replay;
    node.loop = id;
    node.most_repeats = overflow.most_repeats;
    order.push_back(ids[own] = graph.size());
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace

Graph open_loops(Graph graph) {
  if (graph.mesh.ep == 1) return graph;
  std::vector<NodeId> order;
  for (NodeId id = 0, count = graph.size(); id < count; ++id) {
    for (Value& x : graph.nodes[id].inputs) {
      const Node& source = graph.nodes[x.node];
      if (!source.round) continue;
      const Value& completed = source.inputs[x.output];
      x = {completed.node, completed.output, x.tensor, completed.offset + x.offset};
    }
    if (graph.nodes[id].round) {
      open_loop(graph, id, order);
    } else {
      order.push_back(id);
    }
  }
  graph.rearrange(order);
  return graph;
}

}  // namespace ppl
