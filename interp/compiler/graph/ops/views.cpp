// Ops that change only how memory is seen. Kernels take strides, so none of them runs.

#include <algorithm>
#include <numeric>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl::ops {
namespace {

Value view(Builder& b, const Op& op, Shape axes, const Value& x, Tensor seen) {
  Value value = b.add(op, std::move(axes), {x}, {std::move(seen)});
  value.offset = x.offset;
  return value;
}

// The strides under which x's memory has this shape, if there are any.
std::optional<Shape> restride(const Tensor& x, const Shape& shape) {
  Shape strides(shape.size(), 1);
  size_t from = x.shape.size();
  int64_t left = 1;    // Elements of x's current run of contiguous axes that no new axis has taken.
  int64_t stride = 1;  // The distance between them.
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      --from;
      if (x.shape[from] == 1) continue;
      if (left == 1) stride = x.strides[from];
      if (x.strides[from] != stride * left) return std::nullopt;
      left *= x.shape[from];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

Gradients reshape_gradient(Builder& b, const Backward& call) {
  return {reshape(b, call.dy(), call.input(0).shape())};
}

Gradients transpose_gradient(Builder& b, const Backward& call) {
  const auto& axes = std::get<Shape>(call.node.attributes);
  return {transpose(b, call.dy(), axes[0], axes[1])};
}

// Sums each run of repeated axes.
Gradients broadcast_gradient(Builder& b, const Backward& call) {
  Shape own = call.input(0).shape();
  own.insert(own.begin(), call.dy().axes() - own.size(), 1);
  Value dx = call.dy();
  for (int first = 0; first < dx.axes(); ++first) {
    if (own[first] == dx.shape()[first]) continue;
    int last = first;
    while (last + 1 < dx.axes() && own[last + 1] == 1) ++last;
    dx = sum(b, dx, first, last, *call.wanted[0]);
  }
  return {reshape(b, dx, call.input(0).shape())};
}

Gradients split_gradient(Builder& b, const Backward& call) {
  const DType dtype = *call.wanted[0];
  std::vector<Value> parts;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const std::optional<Value>& dy = call.gradients[i];
    parts.push_back(dy ? cast(b, *dy, dtype) : constant(b, 0, dtype, call.outputs[i].shape()));
  }
  return {concat(b, parts, std::get<Shape>(call.node.attributes)[0])};
}

// The most ways, below the slice's, that give a layout in this shape and leave its last axis whole.
int32_t ways_between_rows(const Slice& slice, const Shape& shape) {
  for (int32_t ways = slice.over.size - 1; ways > 1; --ways) {
    if (slice.over.size % ways != 0 || slice.whole % ways != 0) continue;
    const auto layout =
        unflatten({coarsened(slice.over, ways), slice.whole / ways, slice.whole}, shape, {});
    if (layout && !layout->split_on(static_cast<int>(shape.size()) - 1)) return ways;
  }
  return 1;
}

// Where a split doesn't suit the heads that a reshape makes, its weight is split in fewer ways: at
// once if the result has no layout, and otherwise when an op needs a head whole.
Results reshape_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const Shape& shape = node.outputs[0].shape;
  const std::optional<Slice> slice = p.layout(x).flatten(x.shape());
  if (!slice) return {};
  const Split& split = p.layout(x).splits[0];
  const int last = static_cast<int>(shape.size()) - 1;
  std::optional<Layout> layout = unflatten(*slice, shape, split.origin);
  if (!layout) {
    if (last >= x.axes()) p.narrow(split, ways_between_rows(*slice, shape));
    return {};
  }
  // A product's [tokens, n] only gets its leading axes back.
  const bool makes_heads = last >= x.axes() && (x.axes() > 2 || shape.back() != x.shape().back());
  for (Split& own : layout->splits) {
    if (shape.back() <= x.shape().back()) own.ways_between_heads = split.ways_between_heads;
    if (makes_heads && layout->split_on(last))
      own.ways_between_heads = ways_between_rows(*slice, shape);
  }
  return {{reshape(p.b, p.get(x), layout->local_shape(shape)), *layout}};
}

Results transpose_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const auto& axes = std::get<Shape>(node.attributes);
  std::vector<Split> splits = p.layout(x).splits;
  for (Split& split : splits) {
    if (split.axis == axes[0] || split.axis == axes[1]) {
      split.axis = static_cast<int>(axes[0] + axes[1]) - split.axis;
    }
  }
  return {{transpose(p.b, p.get(x), axes[0], axes[1]), Layout::of(splits)}};
}

// Along an axis that repeats, any slice is at hand.
Value broadcast_in_layout(Partitioner& p, const Node& node, const Layout& wanted) {
  const Value& x = node.inputs[0];
  const Shape& shape = node.outputs[0].shape;
  const int added = static_cast<int>(shape.size()) - x.axes();
  std::vector<Split> splits;
  for (const Split& split : wanted.splits) {
    if (split.axis >= added && x.shape()[split.axis - added] > 1)
      splits.push_back(split.on(split.axis - added));
  }
  return broadcast(p.b, p.get(x, Layout::of(splits)), wanted.local_shape(shape));
}

Results broadcast_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  Layout layout = p.layout(x);
  for (Split& split : layout.splits)
    split.axis += static_cast<int>(node.outputs[0].shape.size()) - x.axes();
  return {{broadcast_in_layout(p, node, layout), layout}};
}

// Along an axis that is split, each output must be whole parts of it.
Results split_layout(Partitioner& p, const Node& node) {
  const Value& x = node.inputs[0];
  const auto axis = static_cast<int>(std::get<Shape>(node.attributes)[0]);
  Results results;
  Shape sizes;
  for (const Tensor& output : node.outputs) {
    Layout layout = p.layout(x);
    for (Split& split : layout.splits) {
      if (split.axis != axis) continue;
      if (output.shape[axis] % split.part_extent(x.shape()) != 0) return {};
      split.parts = output.shape[axis] / split.part_extent(x.shape());
    }
    sizes.push_back(layout.local_shape(output.shape)[axis]);
    results.push_back({{}, layout});
  }
  const std::vector<Value> outputs = split(p.b, p.get(x), sizes, axis);
  for (size_t i = 0; i < outputs.size(); ++i) results[i].value = outputs[i];
  return results;
}

Results stop_gradient_layout(Partitioner& p, const Node& node) {
  return {{stop_gradient(p.b, p.get(node.inputs[0])), p.layout(node.inputs[0])}};
}

const Op reshape_op{
    .name = "reshape", .role = Role::view, .gradient = reshape_gradient, .layout = reshape_layout};
const Op transpose_op{.name = "transpose",
                      .role = Role::view,
                      .gradient = transpose_gradient,
                      .layout = transpose_layout};
const Op broadcast_op{.name = "broadcast",
                      .role = Role::view,
                      .gradient = broadcast_gradient,
                      .layout = broadcast_layout,
                      .in_layout = broadcast_in_layout};
const Op split_op{
    .name = "split", .role = Role::view, .gradient = split_gradient, .layout = split_layout};
const Op stop_gradient_op{
    .name = "stop_gradient", .role = Role::view, .layout = stop_gradient_layout};

}  // namespace

Value reshape(Builder& b, const Value& x, Shape shape) {
  const Shape asked = shape;
  if (std::ranges::count(shape, -1) == 1) {
    int64_t& free = *std::ranges::find(shape, -1);
    free = 1;
    free = std::max<int64_t>(x.elements() / b.tensor(x.dtype(), shape).elements(), 1);
  }
  if (b.tensor(x.dtype(), shape).elements() != x.elements()) {
    throw b.error("can't reshape {} to {}", describe(x.shape()), describe(asked))
        .note(fmt::format("the tensor has {} elements", x.elements()));
  }
  if (shape == x.shape()) return x;
  const std::optional<Shape> strides = restride(x.tensor, shape);
  if (!strides) return reshape(b, dense(b, x), shape);
  return view(b, reshape_op, {}, x, {x.dtype(), shape, *strides});
}

Value transpose(Builder& b, const Value& x, int64_t first, int64_t second) {
  b.need_axes("transpose", x, 2);
  const int i = b.axis("transpose", x, first);
  const int j = b.axis("transpose", x, second);
  Tensor swapped = x.tensor;
  std::swap(swapped.shape[i], swapped.shape[j]);
  std::swap(swapped.strides[i], swapped.strides[j]);
  return view(b, transpose_op, {i, j}, x, swapped);
}

std::optional<Shape> common_shape(const Shape& first, const Shape& second) {
  if (first.size() < second.size()) return common_shape(second, first);
  Shape shape = first;
  auto extent = shape.end() - std::ssize(second);
  for (const int64_t other : second) {
    if (*extent != other && *extent != 1 && other != 1) return std::nullopt;
    *extent = std::max(*extent, other);
    ++extent;
  }
  return shape;
}

Value broadcast(Builder& b, const Value& x, const Shape& shape) {
  Tensor wide = b.tensor(x.dtype(), shape);
  if (common_shape(x.shape(), shape) != shape) {
    throw b.error("can't broadcast {} to {}", describe(x.shape()), describe(shape));
  }
  if (shape == x.shape()) return x;
  const size_t added = shape.size() - x.shape().size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool repeats = axis < added || x.shape()[axis - added] != shape[axis];
    wide.strides[axis] = repeats ? 0 : x.tensor.strides[axis - added];
  }
  return view(b, broadcast_op, {}, x, wide);
}

std::vector<Value> split(Builder& b, const Value& x, const Shape& sizes, int64_t axis) {
  const int along = b.axis("split", x, axis);
  const int64_t extent = x.shape()[along];
  if (std::ranges::any_of(sizes, [&](int64_t size) { return size < 1 || size > extent; }) ||
      std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) != extent) {
    throw b.error("can't split axis {} of {} into sizes {}", axis, describe(x.shape()),
                  describe(sizes));
  }
  std::vector<Tensor> seen(sizes.size(), x.tensor);
  for (size_t i = 0; i < sizes.size(); ++i) seen[i].shape[along] = sizes[i];
  const NodeId node = b.add(split_op, Shape{along}, {x}, seen).node;

  std::vector<Value> parts;
  int64_t offset = x.offset;
  for (int32_t i = 0; i < std::ssize(sizes); ++i) {
    parts.push_back({node, i, seen[i], offset});
    offset += sizes[i] * x.tensor.strides[along];
  }
  return parts;
}

Value stop_gradient(Builder& b, const Value& x) {
  return view(b, stop_gradient_op, {}, x, x.tensor);
}

}  // namespace ppl::ops
