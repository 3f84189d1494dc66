// table [rows, d], ids [...] -> [..., d]

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

// Both ops touch only the rows that the ids name.
double embedding_bytes(const Node& node) {
  return 2.0 * static_cast<double>(node.outputs[0].bytes());
}
double embedding_grad_bytes(const Node& node) {
  return 3.0 * static_cast<double>(node.inputs[0].tensor.bytes());
}

const Op embedding_grad_op{.name = "embedding_grad", .bytes = embedding_grad_bytes};

Gradients embedding_gradient(Builder& b, const Backward& call) {
  const auto [part, padding_id] = call.node.operation<kernel::Embedding>();
  const kernel::EmbeddingGrad operation{.part = part, .padding_id = padding_id};
  return {b.add(embedding_grad_op, operation, {dense(b, call.dy()), call.input(1)}, DType::f32,
                call.input(0).shape()),
          std::nullopt};
}

Results embed_own_tokens(Partitioner& p, const Node& node) {
  const Value& ids = node.inputs[1];
  const Layout& layout = p.layout(ids);
  if (layout.splits.empty()) return {};
  const Tensor& y = node.outputs[0];
  const Value rows = p.b.add(*node.op, node.attributes,
                             {p.get(node.inputs[0], Layout::of({})), dense(p.b, p.get(ids))},
                             y.dtype, layout.local_shape(y.shape));
  return {{fill_padding(p.b, rows, y.shape, layout, 0), layout}};
}

// A rank with some of the table's rows gives zeros for the ids of the others, and the ranks add up.
Results embedding_layout(Partitioner& p, const Node& node) {
  if (p.tokens) return embed_own_tokens(p, node);
  const std::vector<Split>& splits = p.layout(node.inputs[0]).splits;
  if (splits.size() != 1 || (splits[0].axis == 0 && splits[0].parts > 1)) return {};
  const Split& split = splits[0];
  const Value table = dense(p.b, p.get(node.inputs[0]));
  const Value ids = p.get(node.inputs[1], Layout::of({}));
  Shape shape = ids.shape();
  shape.push_back(table.shape()[1]);
  auto operation = node.operation<kernel::Embedding>();
  if (split.axis == 0) operation.part = {split.over};
  const Value rows = p.b.add(*node.op, operation, {table, ids}, table.dtype(), shape);
  return {split.axis == 0 ? p.reduce(rows, split.over)
                          : Placed{rows, Layout::of({split.on(ids.axes())})}};
}

const Op embedding_op{.name = "embedding",
                      .gradient = embedding_gradient,
                      .layout = embedding_layout,
                      .bytes = embedding_bytes};

}  // namespace

Value embedding(Builder& b, const Value& table, const Value& ids, int64_t padding_id) {
  b.need_floats("embedding", table);
  if (table.axes() != 2) {
    throw b.error("`embedding` takes a table of shape [rows, dim], but was given {}",
                  describe(table.shape()));
  }
  need_ids_below(b, "embedding", ids, table.shape()[0]);
  Shape shape = ids.shape();
  shape.push_back(table.shape()[1]);
  return b.add(embedding_op, kernel::Embedding{.padding_id = padding_id},
               {dense(b, table), dense(b, ids)}, table.dtype(), shape);
}

}  // namespace ppl::ops
