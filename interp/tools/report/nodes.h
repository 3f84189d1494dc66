#pragma once

// A graph's nodes in the user's words.

#include <map>
#include <string>
#include <vector>

#include "interp/compiler/compiled.h"

namespace ppl {

// "forward", "replay" or "backward"
std::string_view phase_of(const Node& node);

// Of the op that the model wrote, which its replays and gradients share; or of a weight.
std::string name_of(const Graph& graph, const Node& node);

// "matmul", or of a fused node "add+gelu".
std::string ops_in(const Node& node);

// "bf16 [1, 8192, 1024]"
std::string describe(const Tensor& tensor);

// How each output lies on the ranks of its group: "whole", "partial", "split 2" (along that axis),
// or "split" where the axis is not known, as for a copy on its way into a collective.
std::vector<std::vector<std::string>> describe_layouts(const Graph& graph);

// The source lines that nodes come from.
class SourceLines {
 public:
  struct Line {
    std::string place;  // "file:line"
    std::string code;
  };

  explicit SourceLines(const Graph& graph) : graph_(graph) {}

  // The innermost line of the user's own modules and functions, or if there is none, stdlib's.
  const Line& of(const Node& node);

 private:
  const Graph& graph_;
  std::map<std::pair<const Source*, uint32_t>, Line> lines_;
};

// The kernels and collectives of a scheduled job, in order.
std::vector<NodeId> nodes_of(const Compiled& compiled, const Job& job);

}  // namespace ppl
