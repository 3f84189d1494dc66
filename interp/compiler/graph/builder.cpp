#include "interp/compiler/graph/builder.h"

namespace ppl {

Value Builder::add(const Op& op, Attributes attributes, std::vector<Value> inputs,
                   std::vector<Tensor> outputs) {
  if (graph.size() >= node_limit) throw error("the model has more than {} ops", node_limit);
  Node node{.op = &op,
            .attributes = std::move(attributes),
            .inputs = std::move(inputs),
            .outputs = std::move(outputs),
            .origin = origin,
            .job = job};
  if (op.role == Role::compute && job == JobKind::forward) {
    node.name = next_name(op);
    ++repeats_[plain_name(op)];
  }
  graph.nodes.push_back(std::move(node));
  return graph.output(graph.size() - 1);
}

Value Builder::add(const Op& op, Attributes attributes, std::vector<Value> inputs, DType dtype,
                   const Shape& shape) {
  return add(op, std::move(attributes), std::move(inputs), {tensor(dtype, shape)});
}

Value Builder::constant(const Op& op, kernel::Operation operation, std::string_view identity,
                        DType dtype, const Shape& shape) {
  const std::string key =
      fmt::format("{} {} {} {}", op.name, name_of(dtype), describe(shape), identity);
  if (!constants_.contains(key))
    constants_[key] = add(op, std::move(operation), {}, dtype, shape).node;
  return graph.output(constants_[key]);
}

Tensor Builder::tensor(DType dtype, const Shape& shape) const {
  if (shape.size() > max_axes) {
    throw error("a tensor has at most {} axes, but this one has {}", max_axes, shape.size());
  }
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    if (extent < 1) throw error("the shape {} has an extent below 1", describe(shape));
    if (extent > max_elements / elements) {
      throw error("a tensor of shape {} has more than 2^40 elements", describe(shape));
    }
    elements *= extent;
  }
  return Tensor::dense(dtype, shape);
}

std::string Builder::plain_name(const Op& op) const {
  return fmt::format("{}:{}", graph.path_of(origin), op.name);
}

std::string Builder::next_name(const Op& op) {
  const std::string name = plain_name(op);
  const int repeat = repeats_[name];
  return repeat == 0 ? name : fmt::format("{}.{}", name, repeat);
}

void Builder::need_floats(std::string_view op, const Value& x) const {
  if (is_float(x.dtype())) return;
  throw error("`{}` takes floating-point tensors, but was given integers", op)
      .help("`embedding` turns ids into vectors, and `cast(x, fp32)` into numbers");
}

void Builder::need_axes(std::string_view op, const Value& x, int at_least) const {
  if (x.axes() >= at_least) return;
  throw error("`{}` takes a tensor of {} or more axes, but was given one of shape {}", op, at_least,
              describe(x.shape()));
}

int Builder::axis(std::string_view op, const Value& x, int64_t axis) const {
  if (axis < -x.axes() || axis >= x.axes()) {
    throw error("`{}` was given axis {}, but the tensor has shape {}", op, axis,
                describe(x.shape()));
  }
  return static_cast<int>(axis < 0 ? axis + x.axes() : axis);
}

}  // namespace ppl
