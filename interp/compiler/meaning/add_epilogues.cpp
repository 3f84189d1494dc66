#include "interp/compiler/meaning/add_epilogues.h"

#include <utility>

#include "interp/compiler/graph/rewriter.h"
#include "kernels/map.h"

namespace ppl {
namespace {

using kernel::Epilogue;

const Op added_op{.name = "add", .bytes = [](const Node& /*node*/) { return 0.0; }};

// cuBLASLt's fast kernels need lines of whole vectors.
bool takes_epilogue(const Node& node) {
  const auto* op = node.operation_if<kernel::Matmul>();
  if (!op || op->accumulate || op->epilogue != Epilogue::none) return false;
  const Value& b = node.inputs[1];
  return b.axes() == 2 && b.shape()[0] % 8 == 0 && b.shape()[1] % 8 == 0 &&
         b.dtype() == node.outputs[0].dtype;
}

// Whether x is one dense row of n elements, repeated.
bool repeats_row(const Value& x, int64_t n) {
  if (x.shape().back() != n || x.tensor.strides.back() != 1) return false;
  for (int axis = 0; axis + 1 < x.axes(); ++axis) {
    if (x.shape()[axis] > 1 && x.tensor.strides[axis] != 0) return false;
  }
  return true;
}

Node with_epilogue(Node product, Epilogue epilogue, Value input, const Shape& shape) {
  product.attributes = kernel::Matmul{.epilogue = epilogue};
  input.tensor = Tensor::dense(input.dtype(), shape);
  product.inputs.push_back(std::move(input));
  return product;
}

void add_epilogue(Rewriter& nodes, NodeId id, NodeId next) {
  static const kernel::Map gelu_grad = kernel::unary_grad(kernel::Function::gelu_tanh);
  const Node& product = nodes[id];
  const Node& reader = nodes[next];
  const Tensor& result = product.outputs[0];
  if (reader.inputs.size() != 2 || reader.origin.sublayer != product.origin.sublayer ||
      reader.job != product.job) {
    return;
  }
  const size_t own = reader.inputs[0].node == id ? 0 : 1;
  const Value& other = reader.inputs[1 - own];
  if (other.dtype() != result.dtype || reader.outputs[0].dtype != result.dtype) return;

  if (is_plain_add(reader) && nodes[other.node].weight_use() &&
      repeats_row(other, result.shape[1])) {
    Node copy = reader;
    copy.op = &added_op;
    copy.attributes = kernel::copy();
    copy.inputs = {reader.inputs[own]};
    nodes.replace(id, with_epilogue(product, Epilogue::bias, other, {result.shape[1]}));
    nodes.replace(next, std::move(copy));
  } else if (is_plain(reader, gelu_grad) && own == 0 && other.tensor.is_dense()) {
    Node merged = with_epilogue(product, Epilogue::gelu_grad, other, result.shape);
    merged.origin = reader.origin;  // Its rule says whether GELU's input is replayed.
    nodes.merge(next, {id, next}, {next}, std::move(merged));
  }
}

}  // namespace

Graph add_epilogues(Graph graph) {
  Rewriter nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!takes_epilogue(nodes[id])) continue;
    if (const NodeId next = nodes.sole_reader(id); next != no_id) add_epilogue(nodes, id, next);
  }
  nodes.finish();
  return graph;
}

}  // namespace ppl
