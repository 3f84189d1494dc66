#include "interp/compiler/jobs/assign_in_place.h"

#include "interp/compiler/graph/ops.h"

namespace ppl {
namespace {

// Whether the variable can take the source's result as that is made, and not only at `assign`.
bool is_free(const Graph& graph, VariableId variable, NodeId source, NodeId assign) {
  for (NodeId id = source; id < assign; ++id) {
    const Node& node = graph.nodes[id];
    const bool by_element = id == source && node.operation_if<kernel::Map>();
    for (const Value& x : node.inputs) {
      if (graph.nodes[x.node].variable_of(x.output) != variable) continue;
      if (!by_element || !x.tensor.is_dense() || x.elements() != node.outputs[0].elements())
        return false;
    }
  }
  return true;
}

}  // namespace

Graph assign_in_place(Graph graph) {
  std::vector<NodeId> order;
  for (NodeId id = 0; id < graph.size(); ++id) {
    order.push_back(id);
    const Node& assign = graph.nodes[id];
    if (!ops::is_assign(assign)) continue;
    const Value& x = assign.inputs[0];
    Node& source = graph.nodes[x.node];
    const VariableId variable = assign.stored_in[0];
    if (source.variable_of(x.output) != no_id || x.tensor != source.outputs[x.output] ||
        x.tensor != assign.outputs[0] || !is_free(graph, variable, x.node, id)) {
      continue;
    }
    source.stored_in.resize(source.outputs.size(), no_id);
    source.stored_in[x.output] = variable;
    order.pop_back();
  }
  graph.rearrange(order);
  return graph;
}

}  // namespace ppl
