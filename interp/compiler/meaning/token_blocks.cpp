#include "interp/compiler/meaning/token_blocks.h"

#include <algorithm>

#include "kernels/map.h"

namespace ppl {
namespace {

constexpr int no_tokens = BlockForm::no_tokens;

// How many of the leading axes have one element for each token between them.
std::optional<int> count_token_axes(const Shape& shape, int64_t tokens) {
  int64_t elements = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    elements *= shape[axis];
    if (elements == tokens) return axis + 1;
  }
  return std::nullopt;
}

// Makes those one axis, if the tokens lie evenly apart.
bool merge_token_axes(Tensor& x, int64_t tokens) {
  const std::optional<int> axes = count_token_axes(x.shape, tokens);
  if (!axes) return false;
  const int64_t stride = x.strides[*axes - 1];
  int64_t inner = 1;
  for (int axis = *axes; axis-- > 0; inner *= x.shape[axis]) {
    if (x.shape[axis] > 1 && x.strides[axis] != stride * inner) return false;
  }
  x.shape.erase(x.shape.begin(), x.shape.begin() + *axes - 1);
  x.strides.erase(x.strides.begin(), x.strides.begin() + *axes - 1);
  x.shape[0] = tokens;
  return true;
}

template <typename... Operations>
bool launches(const Node& node) {
  return (node.operation_if<Operations>() || ...);
}

// For a kernel whose `axis` must lie within a token.
template <typename Operation>
bool renumber_axis(Node& node, int token_axes) {
  if (!node.operation_if<Operation>()) return true;
  Operation operation = node.operation<Operation>();
  operation.axis -= token_axes - 1;
  node.attributes = operation;
  return operation.axis > 0;
}

// Of a kernel that treats each row along the last axis, or each element, on its own.
std::optional<BlockForm> by_rows(const Node& node, int64_t tokens) {
  using namespace kernel;
  const auto* norm_grad = node.operation_if<NormGrad>();
  BlockForm form{node, std::vector(node.inputs.size(), 0), norm_grad && !norm_grad->of_input};
  if (launches<Norm>(node))
    std::fill(form.token_axes.begin() + 1, form.token_axes.end(), no_tokens);
  if (norm_grad) form.token_axes[2] = no_tokens;

  const Shape& widest = std::ranges::max_element(node.inputs, {}, &Value::axes)->shape();
  const std::optional<int> axes = count_token_axes(widest, tokens);
  if (!axes) return std::nullopt;
  if (const auto* map = node.operation_if<Map>()) {
    const MapProgram& program = *map->program;
    if (program.has(Opcode::dropout) || program.has(Opcode::row) || program.has(Opcode::column))
      return std::nullopt;  // Those count elements from the tensor's start.
  } else if (*axes == std::ssize(widest)) {
    return std::nullopt;
  }

  bool merges = renumber_axis<Concat>(form.node, *axes) && renumber_axis<Take>(form.node, *axes) &&
                renumber_axis<TakeGrad>(form.node, *axes);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (form.token_axes[i] == 0) merges &= merge_token_axes(form.node.inputs[i].tensor, tokens);
  }
  for (Tensor& output : form.node.outputs) {
    merges &= form.sums_tokens || merge_token_axes(output, tokens);
    output.strides = dense_strides(output.shape);
  }
  return merges ? std::optional(std::move(form)) : std::nullopt;
}

// x is [outer, n, inner]. Where a token has several indices along an axis, x gets a fourth axis for
// them, which a block merges again.
std::optional<BlockForm> sum_by_tokens(const Node& node, int64_t tokens) {
  BlockForm form{node, {0}};
  Tensor& x = form.node.inputs[0].tensor;
  Tensor& y = form.node.outputs[0];
  const Shape shape = x.shape;
  if (shape[0] % tokens == 0) {
    x = Tensor::dense(x.dtype, {tokens, shape[0] / tokens, shape[1], shape[2]});
    y = Tensor::dense(y.dtype, {tokens, y.elements() / tokens});
    return form;
  }
  if (shape[0] != 1 || shape[1] % tokens != 0) return std::nullopt;
  x = Tensor::dense(x.dtype, {1, tokens, shape[1] / tokens, shape[2]});
  return BlockForm{std::move(form.node), {1}, true};
}

// Whether each token's elements of x lie within that token's part of the tensor behind it.
bool follows_tokens(const Graph& graph, const Value& x, int token_axis, int64_t tokens) {
  const int64_t elements = graph.nodes[x.node].outputs[x.output].elements();
  if (token_axis == no_tokens || x.tensor.strides[token_axis] * tokens != elements) return false;
  int64_t last = x.offset;
  for (int axis = 0; axis < x.axes(); ++axis)
    last += axis == token_axis ? 0 : (x.shape()[axis] - 1) * x.tensor.strides[axis];
  return last < elements / tokens;
}

std::vector<BlockForm> list_forms(const Node& node, int64_t tokens) {
  using namespace kernel;
  std::vector<BlockForm> forms;
  std::optional<BlockForm> form;
  if (launches<Matmul>(node) && node.inputs[0].axes() == 2) {
    const Shape& left = node.inputs[0].shape();
    if (left[0] == tokens) forms.push_back({node, {0, no_tokens}});
    if (left[1] == tokens) forms.push_back({node, {1, 0}, true});
  } else if (launches<Sum>(node)) {
    form = sum_by_tokens(node, tokens);
  } else if (launches<Map, Concat, Softmax, SoftmaxGrad, LogSumExp, TopK, Take, TakeGrad, Norm,
                      NormGrad, CrossEntropy, CrossEntropyGrad>(node)) {
    form = by_rows(node, tokens);
  }
  if (form) forms.push_back(std::move(*form));
  return forms;
}

}  // namespace

std::optional<BlockForm> find_block_form(const Graph& graph, const Node& node, int64_t tokens,
                                         const std::function<bool(NodeId)>& is_blocked) {
  for (BlockForm& form : list_forms(node, tokens)) {
    bool fits = true;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value& x = form.node.inputs[i];
      fits &= !is_blocked(x.node) || follows_tokens(graph, x, form.token_axes[i], tokens);
    }
    if (fits) return std::move(form);
  }
  return std::nullopt;
}

Node for_block(const BlockForm& form, int64_t first, int64_t count,
               const std::function<bool(NodeId)>& is_blocked) {
  Node node = form.node;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const int axis = form.token_axes[i];
    if (axis == no_tokens) continue;
    Value& x = node.inputs[i];
    Shape& shape = x.tensor.shape;
    if (!is_blocked(x.node)) x.offset += first * x.tensor.strides[axis];
    shape[axis] = count;
    if (!launches<kernel::Sum>(node)) continue;
    shape[axis + 1] *= count;
    shape.erase(shape.begin() + axis);
    x.tensor.strides = dense_strides(shape);
  }
  if (!form.sums_tokens) {
    for (Tensor& output : node.outputs) output.shape[0] = count;
  }
  return node;
}

}  // namespace ppl
