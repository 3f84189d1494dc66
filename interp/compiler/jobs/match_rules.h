#pragma once

#include <vector>

#include "interp/compiler/graph/op.h"
#include "interp/compiler/recompute_rules.h"
#include "interp/compiler/schedule/order.h"

namespace ppl {

// What the recompute rules say of one forward node.
struct Mark {
  // Rules are numbered from the top, `each` and `keep` alike.
  int32_t covered_by = no_id;
  int32_t kept_by = no_id;
  bool implied = false;  // It is a reduction over `tp`, and is kept because a rule keeps its input.
  // One call of an `each` rule's target. A cut between two layers ends it, but none inside one.
  int32_t segment = no_id;
  // Whether the node may be replayed. A segment's result may not, since what follows needs it.
  bool inner = false;
  // Whether its segment is a single op, such as a norm. Then the result is all that there is to
  // drop, so it is replayed for any reader.
  bool alone = false;
  int32_t offloaded_by = no_id;

  bool is_matched() const { return kept_by != no_id && !implied; }
  // Whether the backward pass of the reader's segment finds the node gone, and so replays it.
  bool drops(const Node& node, int32_t readers_segment) const {
    return node.job == JobKind::forward && kept_by == no_id && !node.op->chooses &&
           (node.transient || (inner && (segment == readers_segment || alone)));
  }
};

// Matches the rules as Paddle matches `refined_ops_patterns`, once each node has its stage.
// Throws a Diagnostic for a rule that matches nothing, unless another microbatch might suit it.
std::vector<Mark> match_rules(const Graph& graph, const std::vector<EachRule>& rules,
                              const std::vector<int>& rank_of_stage, int microbatch = 0);

// The marks of each kind of microbatch that the rules tell apart, and each microbatch's kind.
struct Variants {
  std::vector<std::vector<Mark>> marks;
  std::vector<int32_t> of_microbatch;  // Empty if there is one kind.
};

Variants match_variants(const Graph& graph, const std::vector<EachRule>& rules,
                        const Pipeline& pipeline);

}  // namespace ppl
