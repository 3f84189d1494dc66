// Ops on variables, and those that only the end of a step needs. None has a gradient.

#include "interp/compiler/graph/ops.h"

namespace ppl::ops {
namespace {

double bytes_read_and_written(const Node& node) {
  int64_t bytes = 0;
  for (const Tensor& output : node.outputs) bytes += 2 * output.bytes();
  return static_cast<double>(bytes);
}

const Op read_op{.name = "variable", .role = Role::variable};
const Op assign_op{.name = "assign"};
const Op clear_op{.name = "clear", .role = Role::constant};
const Op draw_op{.name = "normal", .role = Role::constant};
const Op sum_squares_op{.name = "sum_squares"};
const Op gradient_norm_op{.name = "gradient_norm"};
const Op update_op{.name = "update", .bytes = bytes_read_and_written};

Tensor flat_tensor(const Variable& variable) {
  return Tensor::dense(variable.dtype, {variable.elements});
}

}  // namespace

Value store(Builder& b, VariableId variable, const Value& x) {
  const Value& base = b.graph.base(x);
  Node& node = b.graph.nodes[base.node];
  node.stored_in.resize(node.outputs.size(), no_id);
  node.stored_in[base.output] = variable;
  return x;
}

Value read(Builder& b, VariableId variable, DType dtype, const Shape& shape) {
  return store(b, variable, b.add(read_op, {}, {}, dtype, shape));
}

Value read(Builder& b, VariableId variable) {
  const Variable& read_one = b.graph.variable(variable);
  return read(b, variable, read_one.dtype, {read_one.elements});
}

void assign(Builder& b, VariableId variable, const Value& x) {
  const DType dtype = b.graph.variable(variable).dtype;
  store(b, variable, b.add(assign_op, kernel::copy(x.dtype()), {x}, dtype, x.shape()));
}

bool is_assign(const Node& node) { return node.op == &assign_op; }

void clear(Builder& b, VariableId variable) {
  store(b, variable,
        b.add(clear_op, kernel::fill(0), {}, {flat_tensor(b.graph.variable(variable))}));
}

Value draw(Builder& b, kernel::RandomNormal normal, const Variable& like) {
  normal.shard = like.shard;
  return b.add(draw_op, normal, {}, {flat_tensor(like)});
}

void sum_squares(Builder& b, std::vector<Value> tensors, float factor,
                 std::vector<VariableId> variables) {
  b.add(sum_squares_op, kernel::SumSquares{factor}, std::move(tensors),
        std::vector(variables.size(), Tensor::dense(DType::f32, {})));
  b.graph.nodes.back().stored_in = std::move(variables);
}

Value gradient_norm(Builder& b, const Value& squares, const Value& losses, double clip_norm) {
  const Tensor scalar = Tensor::dense(DType::f32, {});
  return b.add(gradient_norm_op, kernel::GradientNorm{clip_norm}, {squares, losses},
               {scalar, scalar});
}

void update_in_place(Builder& b, const kernel::Operation& operation, std::vector<Value> inputs,
                     std::vector<VariableId> variables) {
  std::vector<Tensor> outputs;
  outputs.reserve(variables.size());
  for (const VariableId id : variables) outputs.push_back(flat_tensor(b.graph.variable(id)));
  b.add(update_op, operation, std::move(inputs), std::move(outputs));
  b.graph.nodes.back().stored_in = std::move(variables);
}

}  // namespace ppl::ops
