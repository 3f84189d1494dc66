// table [rows, d], ids [...] -> [..., d]

#include "interp/graph/ops.h"

namespace ppl::ops {
namespace {

// Both ops touch only the rows that the ids name.
double bytes(const Node& node) { return 2.0 * static_cast<double>(node.outputs[0].bytes()); }
double grad_bytes(const Node& node) {
  return 3.0 * static_cast<double>(node.inputs[0].tensor.bytes());
}

const Op grad_op{.name = "embedding_grad", .bytes = grad_bytes};

Gradients gradient(Builder& b, const Backward& call) {
  return {b.add(grad_op, kernel::EmbeddingGrad{}, {dense(b, call.dy()), call.input(1)}, DType::f32,
                call.input(0).shape()),
          std::nullopt};
}

const Op embedding_op{.name = "embedding", .gradient = gradient, .bytes = bytes};

}  // namespace

Value embedding(Builder& b, const Value& table, const Value& ids) {
  b.need_floats("embedding", table);
  if (table.axes() != 2) {
    throw b.error("`embedding` takes a table of shape [rows, dim], but was given {}",
                  describe(table.shape()));
  }
  need_ids_below(b, "embedding", ids, table.shape()[0]);
  Shape shape = ids.shape();
  shape.push_back(table.shape()[1]);
  return b.add(embedding_op, kernel::Embedding{}, {dense(b, table), dense(b, ids)}, table.dtype(),
               shape);
}

}  // namespace ppl::ops
