#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "interp/compiler/graph/op.h"
#include "support/diagnostic.h"

namespace ppl {

// Appends nodes to a graph.
class Builder {
 public:
  // Llama 3.1 405B has about 15,000, and each takes under a kilobyte while it is planned.
  static constexpr NodeId max_nodes = 500'000;
  // Far past any device, and low enough that sums of sizes fit in 64 bits.
  static constexpr int64_t max_elements = int64_t{1} << 40;

  explicit Builder(Graph& graph) : graph(graph) {}

  Graph& graph;

  // Given to each new node.
  Origin origin;
  JobKind job = JobKind::forward;

  NodeId node_limit = max_nodes;

  // Both return the first output. Outputs of a view bring their own strides.
  Value add(const Op& op, Attributes attributes, std::vector<Value> inputs,
            std::vector<Tensor> outputs);
  Value add(const Op& op, Attributes attributes, std::vector<Value> inputs, DType dtype,
            const Shape& shape);

  // Equal constants are one node. `identity` tells apart those of one op, dtype and shape.
  Value constant(const Op& op, kernel::Operation operation, std::string_view identity, DType dtype,
                 const Shape& shape);

  // A dense tensor. Refuses a shape past the limits.
  Tensor tensor(DType dtype, const Shape& shape) const;

  // The name that the next node of this op will have.
  std::string next_name(const Op& op);

  template <typename... Args>
  Diagnostic error(fmt::format_string<Args...> format, Args&&... args) const {
    return Diagnostic(origin.span, format, std::forward<Args>(args)...);
  }

  // Checks shared by the shape rules. `op` is the name that the program called.
  void need_floats(std::string_view op, const Value& x) const;
  void need_axes(std::string_view op, const Value& x, int at_least) const;
  // Counts a negative axis from the end.
  int axis(std::string_view op, const Value& x, int64_t axis) const;

 private:
  std::string plain_name(const Op& op) const;

  std::unordered_map<std::string, int> repeats_;
  std::unordered_map<std::string, NodeId> constants_;
};

}  // namespace ppl
