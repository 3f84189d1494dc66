// A product in which each expert's rows take that expert's matrix.

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/ops/matrices.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

Gradients grouped_gradient(Builder& b, const Backward& call);
Results grouped_layout(Partitioner& p, const Node& node);

// Those of a balanced load.
double grouped_flops(const Node& node) {
  const auto* forward = node.operation_if<kernel::GroupedMatmul>();
  const int64_t rows =
      forward ? forward->usual_rows : node.operation<kernel::GroupedMatmulGrad>().usual_rows;
  return 2.0 * static_cast<double>(rows) * static_cast<double>(node.inputs[0].shape()[1]) *
         static_cast<double>(node.outputs[0].shape.back());
}

const Op grouped_op{.name = "grouped_matmul",
                    .gradient = grouped_gradient,
                    .layout = grouped_layout,
                    .flops = grouped_flops,
                    .always_placed = true};
const Op last_grouped_op = grouped_op;
const Op grouped_grad_op{.name = "grouped_matmul", .flops = grouped_flops};

Value grouped_product(Builder& b, const kernel::GroupedMatmul& operation, const Value& rows,
                      const Value& matrices, const Op& op = grouped_op) {
  return b.add(op, operation, {dense(b, rows), as_matrices(b, matrices)}, rows.dtype(),
               {rows.shape()[0], matrices.shape()[2]});
}

// The matrices' gradient lies in memory as they do, so that it can be added to theirs in place.
Gradients grouped_gradient(Builder& b, const Backward& call) {
  const auto& forward = call.node.operation<kernel::GroupedMatmul>();
  const Value& rows = call.input(0);
  const Value& matrices = call.input(1);
  const Value dy = dense(b, call.dy());
  const auto outer = [&](const Value& left, const Value& right) {
    return b.add(grouped_grad_op, kernel::GroupedMatmulGrad{forward.usual_rows}, {left, right},
                 call.wanted[1].value_or(matrices.dtype()),
                 {matrices.shape()[0], left.shape()[1], right.shape()[1]});
  };
  return {grouped_product(b, forward, dy, transpose(b, matrices)),
          by_rows(matrices) ? outer(rows, dy) : transpose(b, outer(dy, rows))};
}

// Under `ep` the rows have come to their matrices. Under `tp` it is split as any product is.
Results grouped_layout(Partitioner& p, const Node& node) {
  const Value& rows = node.inputs[0];
  const Value& matrices = node.inputs[1];
  const auto multiply = [&](const Value& left, const Value& right) {
    return grouped_product(p.b, node.operation<kernel::GroupedMatmul>(), left, right, *node.op);
  };
  if (p.is_expert_parallel()) {
    const Value own = p.get(matrices, Layout::of({{.over = p.group}}));
    return {{multiply(p.get(rows, Layout::of({})), own), Layout::of({})}};
  }
  if (p.layout(rows).splits.empty() && p.layout(matrices).splits.empty()) return {};
  constexpr int k = 0;
  constexpr int n = 1;
  const Aligned own = p.align(node, {{unsplit, k}, {unsplit, k, n}}, k);
  const Value result = multiply(own.inputs[0], own.inputs[1]);
  if (own.splits.empty() || own.splits[0].axis != k) return {{result, own.layout({unsplit, n})}};
  if (node.op != &last_grouped_op) return {p.reduce(result, own.splits[0].over)};
  p.unreduced = own.splits[0].over;
  return {{result, Layout::of({})}};
}

void need_each_expert(const Builder& b, std::string_view op, const OpenRoute& open,
                      const Value& stack, int axes, std::string_view others) {
  b.need_floats(op, stack);
  if (stack.axes() == axes && stack.shape()[0] == open.route.experts) return;
  throw b
      .error("`{}` takes a tensor of shape [{}, {}], but was given {}", op, open.route.experts,
             others, describe(stack.shape()))
      .note("its first axis has the route's experts");
}

}  // namespace

Value grouped_matmul(Builder& b, const OpenRoute& open, const Value& rows, const Value& matrices) {
  b.need_floats("grouped_matmul", rows);
  need_each_expert(b, "grouped_matmul", open, matrices, 3, "inputs, outputs");
  if (rows.shape() != Shape{open.route.room, matrices.shape()[1]}) {
    throw b
        .error("can't multiply rows of shape {} by matrices of shape {}", describe(rows.shape()),
               describe(matrices.shape()))
        .note(
            fmt::format("they must have the shape [{}, {}]", open.route.room, matrices.shape()[1]));
  }
  const DType dtype = rows.dtype() == matrices.dtype() ? rows.dtype() : b.graph.precision;
  const Value left = cast(b, rows, dtype);
  return grouped_product(b, {open.route.rows}, left, cast(b, matrices, dtype));
}

Value grouped_rows(Builder& b, const OpenRoute& open, const Value& table) {
  need_each_expert(b, "grouped_rows", open, table, 2, "n");
  const Value ones = constant(b, 1, table.dtype(), {open.route.room, 1});
  return grouped_product(b, {open.route.rows}, ones,
                         reshape(b, table, {open.route.experts, 1, -1}));
}

void defer_reduction(Builder& b, const Value& rows) {
  Node& node = b.graph.nodes[rows.node];
  if (node.op == &grouped_op) node.op = &last_grouped_op;
}

}  // namespace ppl::ops
