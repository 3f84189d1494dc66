// Rotary position embedding, with Hugging Face's pairing of the two halves of a head.
// x, y: [batch, seq, heads, d]  positions: [batch, seq]

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

const Op table_op{.name = "rope_table", .role = Role::constant};

// A rotation's transpose is the opposite rotation.
Gradients rope_gradient(Builder& b, const Backward& call) {
  const Value dy = dense_rows(b, call.dy());
  return {b.add(*call.node.op, kernel::Rope{.inverse = true}, {dy, call.input(1), call.input(2)},
                dy.dtype(), dy.shape()),
          std::nullopt, std::nullopt};
}

Results rope_layout(Partitioner& p, const Node& node) {
  return p.map(node, {{0, 1, 2, unsplit}, {0, 1}, {unsplit, unsplit}}, /*keeps_zeros=*/true);
}

const Op rope_op{.name = "rope", .gradient = rope_gradient, .layout = rope_layout};

}  // namespace

Value rope(Builder& b, const Value& x, const Value& positions, std::vector<float> frequencies,
           int64_t seq_len) {
  b.need_floats("rope", x);
  const Shape& shape = x.shape();
  if (x.axes() != 4 || positions.shape() != Shape{shape[0], shape[1]}) {
    throw b
        .error("`rope` can't turn a tensor of shape {} by positions of shape {}", describe(shape),
               describe(positions.shape()))
        .note("it takes [batch, seq, heads, head_dim] and [batch, seq]");
  }
  if (shape[3] != 2 * std::ssize(frequencies)) {
    throw b.error("`rope` has {} frequencies, which turn {} elements, but a head has {}",
                  frequencies.size(), 2 * frequencies.size(), shape[3]);
  }
  need_ids_below(b, "rope", positions, seq_len);
  const std::string identity = fmt::format("{}", fmt::join(frequencies, " "));
  const Value table = b.constant(table_op, kernel::RopeTable{std::move(frequencies)}, identity,
                                 DType::f32, {seq_len, shape[3]});
  return b.add(rope_op, kernel::Rope{}, {dense_rows(b, x), dense(b, positions), table}, x.dtype(),
               shape);
}

}  // namespace ppl::ops
