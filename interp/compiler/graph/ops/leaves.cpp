// The nodes that have no inputs but the batch.

#include "interp/compiler/graph/ops.h"

namespace ppl::ops {
namespace {

const Op weight_op{.name = "weight", .role = Role::variable};
const Op batch_op{.name = "batch", .role = Role::batch};
const Op fill_op{.name = "full", .role = Role::constant};
const Op arange_op{.name = "arange", .role = Role::constant};
const Op causal_mask_op{.name = "causal_mask", .role = Role::constant};
const Op document_mask_op{.name = "causal_mask"};

}  // namespace

Value weight(Builder& b, WeightUse use) {
  return b.add(weight_op, use, {}, b.graph.dtype_of(use.weight),
               b.graph.weights[use.weight].local_shape());
}

Value batch_field(Builder& b, BatchField field, const Shape& shape) {
  return b.add(batch_op, field, {}, field >= BatchField::counted ? DType::f32 : DType::i32, shape);
}

Value constant(Builder& b, double value, DType dtype, const Shape& shape) {
  const Value scalar =
      b.constant(fill_op, kernel::fill(value, dtype), fmt::format("{}", value), dtype, {});
  return broadcast(b, scalar, shape);
}

Value arange(Builder& b, int32_t start, int32_t step, int64_t count) {
  using kernel::Arithmetic;
  kernel::MapBuilder m;
  const kernel::Scalar index = m.column(count);
  const kernel::Scalar gone =
      m.arithmetic(Arithmetic::multiply, index, m.constant(step, DType::i32));
  const kernel::Map map =
      m.finish({m.arithmetic(Arithmetic::add, gone, m.constant(start, DType::i32))});
  return b.constant(arange_op, map, fmt::format("{} {}", start, step), DType::i32, {count});
}

Value causal_mask(Builder& b, int64_t size, const std::optional<Value>& documents) {
  const DType dtype = b.graph.precision;
  const kernel::Map mask = kernel::causal_mask(size, documents.has_value());
  if (!documents) return b.constant(causal_mask_op, mask, "", dtype, {size, size});
  const Shape& rows = documents->shape();
  if (size != rows[1]) {
    throw b
        .error("a `causal_mask` of size {} can't keep apart the documents of {} positions", size,
               rows[1])
        .note("`data.documents` is `isolated`")
        .help("make it as long as the sequence, or let documents see each other with `joined`");
  }
  const Shape shape{rows[0], size, size};
  const auto along = [&](const Shape& own) {
    return broadcast(b, reshape(b, *documents, own), shape);
  };
  return b.add(document_mask_op, mask, {along({rows[0], size, 1}), along({rows[0], 1, size})},
               dtype, shape);
}

}  // namespace ppl::ops
