// The nodes that have no inputs but the batch.

#include <algorithm>

#include "interp/compiler/graph/ops.h"

namespace ppl::ops {
namespace {

const Op weight_op{.name = "weight", .role = Role::weight};
const Op batch_op{.name = "batch", .role = Role::batch};
const Op fill_op{.name = "full", .role = Role::constant};
const Op causal_mask_op{.name = "causal_mask", .role = Role::constant};
const Op document_mask_op{.name = "causal_mask"};

}  // namespace

Value weight(Builder& b, WeightUse use) {
  return b.add(weight_op, use, {}, b.graph.precision, b.graph.weights[use.weight].local_shape());
}

Value batch_field(Builder& b, BatchField field, const Shape& shape) {
  return b.add(batch_op, field, {}, field == BatchField::loss_weights ? DType::f32 : DType::i32,
               shape);
}

Value constant(Builder& b, float value, DType dtype, const Shape& shape) {
  const Value scalar =
      b.constant(fill_op, kernel::Fill{value}, fmt::format("{}", value), dtype, {});
  return broadcast(b, scalar, shape);
}

Value causal_mask(Builder& b, int64_t size, const std::optional<Value>& documents) {
  const DType dtype = b.graph.precision;
  if (!documents) return b.constant(causal_mask_op, kernel::CausalMask{}, "", dtype, {size, size});
  const Shape& rows = documents->shape();
  if (size != rows[1]) {
    throw b
        .error("a `causal_mask` of size {} can't keep apart the documents of {} positions", size,
               rows[1])
        .note("`data.documents` is `isolated`")
        .help("make it as long as the sequence, or let documents see each other with `joined`");
  }
  return b.add(document_mask_op, kernel::CausalMask{}, {*documents}, dtype, {rows[0], size, size});
}

void need_ids_below(Builder& b, std::string_view op, const Value& ids, int64_t count) {
  if (ids.dtype() != DType::i32) {
    throw b.error("`{}` takes integer ids, such as tokens, but was given {}", op,
                  name_of(ids.dtype()));
  }
  // Integers are only ever moved, so each comes from a field of the batch.
  std::vector<NodeId> pending{ids.node};
  std::vector<NodeId> seen;
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (std::ranges::count(seen, id) > 0) continue;
    seen.push_back(id);
    const Node& node = b.graph.nodes[id];
    for (const Value& input : node.inputs) pending.push_back(input.node);
    const auto* field = std::get_if<BatchField>(&node.attributes);
    if (!field) continue;
    const int64_t seq_len = node.outputs[0].shape.back();
    if (*field == BatchField::tokens || *field == BatchField::targets) {
      b.graph.vocabulary = std::min(b.graph.vocabulary, count);
    } else if (*field == BatchField::documents) {
      b.graph.documents = std::min(b.graph.documents, count);
    } else if (*field == BatchField::positions && seq_len > count) {
      throw b.error("`data.seq_len` is {}, but this `{}` has only {} positions", seq_len, op,
                    count);
    }
  }
}

}  // namespace ppl::ops
