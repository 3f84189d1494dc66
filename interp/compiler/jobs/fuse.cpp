#include "interp/compiler/jobs/fuse.h"

#include "interp/compiler/graph/op.h"
#include "interp/compiler/jobs/fuse_elementwise.h"
#include "kernels/map.h"

namespace ppl {
namespace {

// Whether the reader sees all of a node's only output, element for element.
bool reads_whole(const Value& input, const Node& source) {
  return source.outputs.size() == 1 && input.tensor.is_dense() &&
         input.elements() == source.outputs[0].elements();
}

// accumulate(gradient) becomes the gradient's own kernel, adding in place. The two are always in
// one stage and one part, so this happens in every plan.
std::optional<Node> add_in_place(const Node& node, const Node& source) {
  const auto* operation = std::get_if<kernel::Operation>(&source.attributes);
  if (node.accumulator == no_id || !operation || source.job == JobKind::forward ||
      source.outputs[0].dtype != DType::f32 ||
      node.inputs[0].elements() != node.outputs[0].elements()) {
    return std::nullopt;
  }
  return std::visit(
      [&](const auto& plain) -> std::optional<Node> {
        if constexpr (requires { plain.accumulate; }) {
          auto kernel = plain;
          kernel.accumulate = true;
          Node fused = source;
          fused.attributes = kernel;
          fused.accumulator = node.accumulator;
          return fused;
        }
        return std::nullopt;
      },
      *operation);
}

// The residual branch's gradient is added as the norm's input gradient is stored.
std::optional<Node> add_after_norm(const Node& node, const Node& source, size_t input) {
  static const kernel::Map add = kernel::binary(kernel::Arithmetic::add);
  const auto* map = node.operation_if<kernel::Map>();
  if (!map || !source.operation_if<kernel::NormInputGrad>() || source.inputs.size() != 3 ||
      *map->program != *add.program) {
    return std::nullopt;
  }
  const Value& addend = node.inputs[1 - input];
  if (addend.node == node.inputs[input].node || addend.tensor != source.outputs[0] ||
      node.outputs != source.outputs) {
    return std::nullopt;
  }
  Node fused = source;
  fused.inputs.push_back(addend);
  return fused;
}

Graph fuse_epilogues(Graph graph) {
  std::vector<int32_t> reads(graph.size());
  for (const Node& node : graph.nodes) {
    for (const Value& input : node.inputs) ++reads[input.node];
  }
  std::vector<bool> merged(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node& node = graph.nodes[id];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const NodeId from = node.inputs[i].node;
      const Node& source = graph.nodes[from];
      if (reads[from] != 1 || source.stage != node.stage || source.job != node.job ||
          !reads_whole(node.inputs[i], source)) {
        continue;
      }
      std::optional<Node> fused = add_in_place(node, source);
      if (!fused) fused = add_after_norm(node, source, i);
      if (!fused) continue;
      node = std::move(*fused);
      merged[from] = true;
      break;
    }
  }

  std::vector<NodeId> order;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!merged[id]) order.push_back(id);
  }
  graph.rearrange(order);
  return graph;
}

}  // namespace

Graph fuse(Graph graph) { return fuse_elementwise(fuse_epilogues(std::move(graph))); }

}  // namespace ppl
