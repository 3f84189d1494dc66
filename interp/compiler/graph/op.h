#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "interp/compiler/graph/graph.h"

namespace ppl {

class Builder;
class Partitioner;

enum class Role : uint8_t {
  compute,   // Launches its kernel, or starts its collective or copy.
  view,      // Sees its input's memory in another shape, and costs nothing.
  variable,  // The three leaves are at hand wherever they are read: on every rank that needs them,
  batch,     // uploaded again by each job,
  constant,  // or computed once, before the first step.
};

// What a gradient rule is given.
struct Backward {
  const Node& node;
  std::vector<Value> outputs;
  // The gradient of each output, if the loss depends on it. At least one is there.
  std::vector<std::optional<Value>> gradients;
  // For each input that needs a gradient, its dtype. A weight's is fp32 in every precision.
  std::vector<std::optional<DType>> wanted;

  const Value& input(size_t index) const { return node.inputs[index]; }
  const Value& dy() const { return gradients.front().value(); }
};

// For each input. A rule may build more than is wanted: what nothing reads is dropped.
using Gradients = std::vector<std::optional<Value>>;

// One rank's slice of a tensor.
struct Placed {
  Value value;
  Layout layout;
};

// What a layout rule makes of a node's outputs, or of the first few. With none, the rule can't use
// its inputs as they lie, and every rank computes the op on whole tensors.
using Results = std::vector<Placed>;

// All that the passes know of an op. Its shape rule is the function that adds it (ops.h).
struct Op {
  std::string_view name;
  Role role = Role::compute;
  Gradients (*gradient)(Builder& b, const Backward& call) = nullptr;
  // Adds one rank's share of a node that has an input which is split.
  Results (*layout)(Partitioner& p, const Node& node) = nullptr;
  // For an op whose result costs nothing in any layout.
  Value (*in_layout)(Partitioner& p, const Node& node, const Layout& wanted) = nullptr;
  double (*flops)(const Node& node) = nullptr;  // Of its products, if it has any.
  double (*bytes)(const Node& node) = nullptr;  // That it moves, if not just all its operands.
  bool transparent = false;                     // The chains of `keep` rules look through it.
  bool attention = false;                       // Its products run at the rate of fused attention.
  bool reduction = false;  // It is cheap, and its result is far smaller than its inputs.
  bool chooses = false;  // Its result is a choice, which is kept, so that no replay makes another.
  bool always_placed = false;  // Its layout rule also serves where no input is split.
};

// Whether the node changes a variable or tells the host something, and so must run though nothing
// reads it.
inline bool has_effect(const Node& node) {
  return node.accumulator != no_id || node.counted_route() ||
         (node.op->role != Role::variable && !node.stored_in.empty());
}

// Whether the node adds one turn's keys or values to those of the turns before, in generation.
inline bool fills_cache(const Node& node) {
  const auto* operation = node.operation_if<kernel::Reslice>();
  return operation && operation->keeps;
}

// Of a collective's whole tensors: what it gathers, scatters or sums. Of an all-to-all, the rows of
// a balanced load.
inline int64_t collective_bytes(const Node& node) {
  if (node.is_all_to_all()) return std::min(node.inputs[0].tensor.bytes(), node.outputs[0].bytes());
  int64_t read = 0;
  int64_t written = 0;
  for (const Value& input : node.inputs) read += input.tensor.bytes();
  for (const Tensor& output : node.outputs) written += output.bytes();
  return std::max(read, written);
}

inline double flops_of(const Node& node) { return node.op->flops ? node.op->flops(node) : 0; }

}  // namespace ppl
