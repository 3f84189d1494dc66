// x [..., m, k] times y [..., k, n], where the leading axes broadcast.

#include <algorithm>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/ops/matrices.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

Gradients matmul_gradient(Builder& b, const Backward& call);
Results matmul_layout(Partitioner& p, const Node& node);

double matmul_flops(const Node& node) {
  return 2.0 * static_cast<double>(node.outputs[0].elements()) *
         static_cast<double>(node.inputs[0].shape().back());
}

const Op matmul_op{
    .name = "matmul", .gradient = matmul_gradient, .layout = matmul_layout, .flops = matmul_flops};

// The operands have equal leading axes.
Value product(Builder& b, const Value& x, const Value& y, DType dtype) {
  Shape shape = x.shape();
  shape.back() = y.shape().back();
  return b.add(matmul_op, kernel::Matmul{}, {as_matrices(b, x), as_matrices(b, y)}, dtype, shape);
}

// The product, laid out in memory as `like` is. A transposed weight's gradient is then a view of
// a product that has the weight's own layout, and can be added to it in place.
Value product_like(Builder& b, const Value& like, const Value& x, const Value& y, DType dtype) {
  if (by_rows(like)) return product(b, x, y, dtype);
  const Value left = transpose(b, y);
  return transpose(b, product(b, left, transpose(b, x), dtype));
}

Gradients matmul_gradient(Builder& b, const Backward& call) {
  const Value& x = call.input(0);
  const Value& y = call.input(1);
  const Value dy = as_matrices(b, cast(b, call.dy(), x.dtype()));
  return {product_like(b, x, dy, transpose(b, y), call.wanted[0].value_or(x.dtype())),
          product_like(b, y, transpose(b, x), dy, call.wanted[1].value_or(y.dtype()))};
}

// A split along m or n is the result's too. One along k leaves each rank a term of it.
Results matmul_layout(Partitioner& p, const Node& node) {
  // A weight that is whole only because a split would split a head still acts on all the tokens.
  const std::vector<Split>& splits = p.layout(node.inputs[0]).splits;
  if (p.is_tensor_parallel() && p.layout(node.inputs[1]) == Layout::of({}) && !splits[0].origin)
    return {};

  const int m = node.inputs[0].axes() - 2;
  const int k = m + 1;
  const int n = m + 2;
  const auto ending = [&](int rows, int columns) {
    Axes axes = leading_axes(node.inputs[0]);
    axes[m] = rows;
    axes[k] = columns;
    return axes;
  };
  // Where several ranks share their heads, the output projection needs no gather: each rank
  // multiplies a part of the heads that it has, or else the weight is split as coarsely as they
  // are.
  const Layout& left = p.layout(node.inputs[0]);
  const Split* heads = left.split_on(k);
  if (const Split* rows = p.layout(node.inputs[1]).split_on(m);
      rows && (heads || left == Layout::of({}))) {
    const int32_t ways = heads ? heads->over.size : 1;
    p.fewest_ways = std::min(p.fewest_ways.value_or(ways), ways);
    if (heads && !rows->on(k).refines(*heads, node.inputs[0].shape())) p.narrow(*rows, ways);
  }
  const Aligned own = p.align(node, {ending(m, k), ending(k, n)}, k);
  const Value result = product(p.b, own.inputs[0], own.inputs[1], node.outputs[0].dtype);
  if (own.splits[0].axis == k) return {p.reduce(result, own.splits[0].over)};
  return {{result, own.layout(ending(m, n))}};
}

Value with_leading_axes(Builder& b, const Value& x, Shape shape) {
  shape.insert(shape.end(), x.shape().end() - 2, x.shape().end());
  return broadcast(b, x, shape);
}

}  // namespace

Value matmul(Builder& b, const Value& x, const Value& y, bool in_fp32) {
  b.need_floats("matmul", x);
  b.need_floats("matmul", y);
  b.need_axes("matmul", x, y.axes() == 2 ? 1 : 2);
  b.need_axes("matmul", y, 2);
  const auto mismatch = [&](std::string why) {
    return b
        .error("can't multiply matrices of shapes {} and {}", describe(x.shape()),
               describe(y.shape()))
        .note(std::move(why));
  };
  const int64_t columns = x.shape().back();
  const int64_t rows = y.shape().end()[-2];
  if (columns != rows) {
    throw mismatch(fmt::format("the first has {} columns, and the second {} rows", columns, rows));
  }

  const DType dtype = x.dtype() == y.dtype() ? x.dtype() : b.graph.precision;
  const Value left = cast(b, x, dtype);
  const Value right = cast(b, y, dtype);
  const DType sums = in_fp32 ? DType::f32 : dtype;
  if (y.axes() == 2) {  // One tall product, rather than one for each leading index.
    Shape shape = x.shape();
    shape.back() = y.shape().back();
    return reshape(b, product(b, reshape(b, left, {-1, columns}), right, sums), shape);
  }
  const std::optional<Shape> leading = common_shape({x.shape().begin(), x.shape().end() - 2},
                                                    {y.shape().begin(), y.shape().end() - 2});
  if (!leading) throw mismatch("their leading axes don't broadcast");
  const Value wide_left = with_leading_axes(b, left, *leading);
  return product(b, wide_left, with_leading_axes(b, right, *leading), sums);
}

}  // namespace ppl::ops
