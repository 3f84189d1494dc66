#include "interp/compiler/meaning/block_products.h"

namespace ppl {
namespace {

bool has_blocks_of_rows(const Node& node, int blocks) {
  const auto* product = node.operation_if<kernel::Matmul>();
  return product && !product->accumulate && !node.adds_to_input && node.inputs[0].axes() == 2 &&
         node.inputs[0].shape()[0] % blocks == 0;
}

}  // namespace

Graph block_products(Graph graph) {
  const int blocks = graph.mesh.tp_blocks;
  if (graph.mesh.tp == 1 || blocks <= 1) return graph;
  for (Node& reader : graph.nodes) {
    if (reader.inputs.empty()) continue;
    const Value& x = reader.inputs[0];
    Node& source = graph.nodes[x.node];
    const bool sums = reader.collective() != nullptr;
    Node& product = sums ? source : reader;
    Node& call = sums ? reader : source;
    if (!call.collective() || !has_blocks_of_rows(product, blocks) || !x.tensor.is_dense() ||
        x.elements() != source.outputs[0].elements()) {
      continue;
    }
    // The sum of an input's gradient has the weight's gradient to run beside.
    if (sums && product.job != JobKind::forward) continue;
    // The blocks of a gather or a scatter are part of its layout. An all-reduce may have any.
    if (call.blocks != blocks && !(sums && call.collective()->kind == Collective::Kind::all_reduce))
      continue;
    product.blocks = call.blocks = blocks;
    product.in_turn = call.in_turn = true;
  }
  return graph;
}

}  // namespace ppl
