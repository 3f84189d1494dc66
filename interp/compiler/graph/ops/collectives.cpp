// Ops that only the partitioner adds. They change a tensor's layout and not its meaning, so the
// gradient of each is the one that changes it back. Their layout rules are for the round of a later
// axis of the mesh.

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

using Kind = Collective::Kind;

MeshAxis axis_of(const Backward& call) { return call.node.collective()->over; }

Value in_blocks(Builder& b, const Value& result, int64_t blocks) {
  b.graph.nodes[result.node].blocks = static_cast<int32_t>(blocks);
  return result;
}

Gradients all_reduce_gradient(Builder& /*b*/, const Backward& call) { return {call.dy()}; }

Gradients vary_gradient(Builder& b, const Backward& call) {
  return {all_reduce(b, call.dy(), axis_of(call))};
}

Gradients settle_gradient(Builder& b, const Backward& call) {
  return {scale(b, call.dy(), 1.0 / axis_of(call).size)};
}

Gradients all_gather_gradient(Builder& b, const Backward& call) {
  const Value dx = reduce_scatter(b, call.dy(), axis_of(call));
  return {reshape(b, in_blocks(b, dx, call.node.blocks), call.input(0).shape())};
}

Gradients reduce_scatter_gradient(Builder& b, const Backward& call) {
  const Value dx = all_gather(b, call.dy(), axis_of(call));
  return {reshape(b, in_blocks(b, dx, call.node.blocks), call.input(0).shape())};
}

Value reslice(Builder& b, const Value& x, int64_t rows, const kernel::Reslice& operation,
              int64_t columns);

Gradients reslice_gradient(Builder& b, const Backward& call) {
  const auto& forward = call.node.operation<kernel::Reslice>();
  const Shape& shape = call.input(0).shape();
  return {reslice(b, call.dy(), shape[0], {forward.to, forward.from, forward.whole}, shape[1])};
}

Results all_reduce_layout(Partitioner& p, const Node& node) {
  return p.map(node, {leading_axes(node.inputs[0])}, /*keeps_zeros=*/true);
}

Results vary_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  return {{vary(p.b, p.get(x), node.collective()->over), p.layout(x)}};
}

Results all_gather_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const std::optional<Layout> rows = reshaped(p.layout(x), x.shape(), {1, x.elements()});
  if (!rows) return {};
  return {{all_gather(p.b, p.get(x), node.collective()->over), *rows}};
}

// Where the rows are split too, all that it moves must be whole parts of that split.
Results reslice_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const Shape& shape = node.outputs[0].shape;
  auto operation = node.operation<kernel::Reslice>();
  Layout layout = p.layout(x);
  if (Split& split = layout.splits.back(); split.axis == 1) {
    const int64_t part = split.part_extent(x.shape());
    if (shape[1] % part != 0 || operation.whole % part != 0) return {};
    operation.whole = operation.whole / part * split.local_part_extent(x.shape());
    split.parts = shape[1] / part;
  }
  const Value y =
      p.b.add(*node.op, operation, {dense(p.b, p.get(x))}, x.dtype(), layout.local_shape(shape));
  return {{operation.fill == 0 ? y : fill_padding(p.b, y, shape, layout, 0), layout}};
}

const Op all_reduce_op{.name = "all_reduce",
                       .gradient = all_reduce_gradient,
                       .layout = all_reduce_layout,
                       .transparent = true};
const Op all_gather_op{.name = "all_gather",
                       .gradient = all_gather_gradient,
                       .layout = all_gather_layout,
                       .transparent = true};
const Op reduce_scatter_op{
    .name = "reduce_scatter", .gradient = reduce_scatter_gradient, .transparent = true};
const Op reslice_op{
    .name = "reslice", .gradient = reslice_gradient, .layout = reslice_layout, .transparent = true};
const Op cache_op{.name = "cache", .layout = reslice_layout};
const Op vary_op{
    .name = "vary", .role = Role::view, .gradient = vary_gradient, .layout = vary_layout};
const Op settle_op{.name = "settle", .role = Role::view, .gradient = settle_gradient};

Value reslice(Builder& b, const Value& x, int64_t rows, const kernel::Reslice& operation,
              int64_t columns) {
  const Value lines = reshape(b, dense(b, x), {rows, x.elements() / rows});
  return b.add(operation.keeps ? cache_op : reslice_op, operation, {lines}, x.dtype(),
               {rows, columns});
}

Value unchanged(Builder& b, const Op& op, const Value& x, MeshAxis over) {
  Value same = b.add(op, Collective{.over = over}, {x}, {x.tensor});
  same.offset = x.offset;
  return same;
}

// Shortens or pads each of x's rows to a length.
Value resize_rows(Builder& b, const Value& x, int64_t rows, int64_t columns) {
  if (x.elements() == rows * columns) return x;
  return reslice(b, x, rows, {.whole = std::min(columns, x.elements() / rows)}, columns);
}

// Whether a collective for each row of the slices will do, with no copy to put the rows together.
bool goes_by_blocks(const Builder& b, const Slice& slice, int64_t rows) {
  const Mesh& mesh = b.graph.mesh;
  return rows == mesh.tp_blocks && mesh.spans(slice.over, &Mesh::tp) &&
         slice.over.size * slice.run == slice.whole;
}

Value join(Builder& b, const Value& x, const Slice& slice, const Shape& shape) {
  const int64_t rows = x.elements() / slice.run;
  if (goes_by_blocks(b, slice, rows))
    return reshape(b, in_blocks(b, all_gather(b, x, slice.over), rows), shape);
  const Value runs = reshape(b, all_gather(b, x, slice.over), {slice.over.size, rows, slice.run});
  const Value padded = dense(b, transpose(b, runs, 0, 1));
  return reshape(b, resize_rows(b, padded, rows, slice.whole), shape);
}

}  // namespace

std::vector<Value> coalesced(Builder& b, Collective collective, std::vector<Value> tensors) {
  const auto [kind, over] = collective;
  std::vector<Tensor> outputs;
  for (Value& x : tensors) {
    Shape shape = kind == Kind::all_gather ? Shape{over.size, x.elements()} : x.shape();
    if (kind == Kind::reduce_scatter) {
      shape = {(x.elements() + over.size - 1) / over.size};
      x = resize_rows(b, x, 1, shape[0] * over.size);
    }
    x = dense(b, x);
    outputs.push_back(b.tensor(x.dtype(), shape));
  }
  const Op& op = kind == Kind::all_reduce   ? all_reduce_op
                 : kind == Kind::all_gather ? all_gather_op
                                            : reduce_scatter_op;
  const NodeId node = b.add(op, collective, tensors, std::move(outputs)).node;
  for (int32_t i = 0; i < std::ssize(tensors); ++i) tensors[i] = b.graph.output(node, i);
  return tensors;
}

Value all_reduce(Builder& b, const Value& x, MeshAxis over) {
  return coalesced(b, {Kind::all_reduce, over}, {x})[0];
}

Value all_gather(Builder& b, const Value& x, MeshAxis over) {
  return coalesced(b, {Kind::all_gather, over}, {x})[0];
}

Value reduce_scatter(Builder& b, const Value& x, MeshAxis over) {
  return coalesced(b, {Kind::reduce_scatter, over}, {x})[0];
}

Value vary(Builder& b, const Value& x, MeshAxis over) { return unchanged(b, vary_op, x, over); }

Value settle(Builder& b, const Value& x, MeshAxis over) { return unchanged(b, settle_op, x, over); }

Value take_slices(Builder& b, Value x, const Shape& shape, const Layout& have,
                  const Layout& wanted) {
  for (const Split& split : wanted.splits) {
    const Split* coarser = have.split_on(split.axis);
    if (coarser && *coarser == split) continue;
    Shape local = x.shape();
    local[split.axis] = shape[split.axis];
    const auto [over, run, whole] = split.slice(local);
    const Value taken = reslice(b, x, count_elements(local) / whole,
                                {coarser ? coarser->over : MeshAxis{}, over, whole}, run);
    x = reshape(b, taken, Layout::of({split}).local_shape(local));
  }
  return x;
}

Value join_slices(Builder& b, Value x, const Shape& shape, const Layout& have) {
  if (const std::optional<Slice> slice = have.flatten(shape)) return join(b, x, *slice, shape);
  for (const Split& split : have.splits) {
    Shape wider = x.shape();
    wider[split.axis] = shape[split.axis];
    x = join(b, x, split.slice(wider), wider);
  }
  return x;
}

Value cache(Builder& b, const Value& x, const Shape& shape, const Split& turns) {
  const auto [over, run, whole] = turns.slice(shape);
  const kernel::Reslice operation{.from = over, .whole = whole, .keeps = true};
  return reshape(b, reslice(b, x, x.elements() / run, operation, whole), shape);
}

Value sum_to_slices(Builder& b, const Value& x, const Layout& wanted) {
  const auto [over, run, whole] = wanted.flatten(x.shape()).value();
  const int64_t rows = x.elements() / whole;
  if (goes_by_blocks(b, {over, run, whole}, rows))
    return reshape(b, in_blocks(b, reduce_scatter(b, x, over), rows),
                   wanted.local_shape(x.shape()));
  const Value runs = reshape(b, resize_rows(b, x, rows, over.size * run), {rows, over.size, run});
  const Value own = reduce_scatter(b, transpose(b, runs, 0, 1), over);
  return reshape(b, own, wanted.local_shape(x.shape()));
}

Value fill_padding(Builder& b, Value x, const Shape& shape, const Layout& layout, float value) {
  const Shape local = x.shape();
  for (const Split& split : layout.splits) {
    if (!split.pads(shape)) continue;
    Shape wider = local;
    wider[split.axis] = shape[split.axis];
    const auto [over, run, whole] = split.slice(wider);
    x = reshape(b, reslice(b, x, x.elements() / run, {over, over, whole, value}, run), local);
  }
  return x;
}

}  // namespace ppl::ops
