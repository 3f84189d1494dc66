#pragma once

// Which nodes can work on a block of tokens at a time, and how. It needs a graph without views.

#include <functional>
#include <optional>
#include <vector>

#include "interp/compiler/graph/graph.h"

namespace ppl {

// The same node with all its tokens along one axis of each operand that has them. An output has
// them along its first, unless the node adds them up.
struct BlockForm {
  static constexpr int no_tokens = -1;

  Node node;
  std::vector<int> token_axes;  // Of each input.
  bool sums_tokens = false;
};

// Absent if the node mixes tokens in another way, or if they don't lie in order in what it reads of
// a node that `is_blocked`, whose results exist only for one block.
std::optional<BlockForm> find_block_form(const Graph& graph, const Node& node, int64_t tokens,
                                         const std::function<bool(NodeId)>& is_blocked);

// The node for `count` tokens from `first` on. Its inputs still name the nodes that they did.
Node for_block(const BlockForm& form, int64_t first, int64_t count,
               const std::function<bool(NodeId)>& is_blocked);

}  // namespace ppl
