#pragma once

// What layout rules work with. It goes through a graph of whole tensors and builds the graph that
// one rank of a group runs, with a collective wherever a reader needs another
// layout than its input has. Each collective has a gradient, so the backward pass needs no rules.
// It serves one axis of the mesh at a time, and its result is the whole graph of the next.

#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "interp/compiler/graph/builder.h"

namespace ppl {

// Numbers an operand's axes. Axes with one number, in any operands, are split alike.
using Axes = std::vector<int>;
inline constexpr int unsplit = -1;

// 0, 1, ... for all of x's axes but the last `whole`, which are `unsplit`.
Axes leading_axes(const Value& x, int whole = 0);

// The inputs of a node, in layouts that go together.
struct Aligned {
  std::vector<Value> inputs;
  std::vector<Split> splits;  // The `axis` of each is a number from Axes.

  Layout layout(const Axes& axes) const;
};

// Records how a value lies, for reports, unless that is known already.
void note_layout(Graph& graph, const Value& x, const Layout& layout);

class Partitioner {
 public:
  // A split that comes from a weight, and that a node could not use.
  struct Gather {
    NodeId reader;
    Value value;
    Split split;
  };

  // Splits start from the weights that rules split over the group.
  Partitioner(const Graph& whole, Graph& local, MeshAxis group)
      : whole(whole), group(group), b(local), results_(whole.size()) {}
  // Splits start from the batch's fields. Every leaf is then varying, since each rank has a term of
  // each weight's gradient. If the ranks are turns in time, attention fills a cache.
  Partitioner(const Graph& whole, Graph& local, const Split& tokens, bool in_turns)
      : whole(whole),
        group(tokens.over),
        tokens(tokens),
        in_turns(in_turns),
        b(local),
        results_(whole.size()) {}

  // Splits start from the leaves that stack experts, along their first axis. Every leaf is varying
  // here too.
  Partitioner(const Graph& whole, Graph& local, std::function<bool(const Node&)> stacks_experts)
      : whole(whole),
        group(local.mesh.expert_axis()),
        b(local),
        stacks_experts_(std::move(stacks_experts)),
        results_(whole.size()) {}

  bool is_expert_parallel() const { return stacks_experts_ != nullptr; }
  bool is_tensor_parallel() const { return !tokens && !is_expert_parallel(); }

  const Graph& whole;
  const MeshAxis group;
  const std::optional<Split> tokens;
  const bool in_turns = false;
  Builder b;

  std::vector<Gather> gathers;
  std::map<WeightId, int32_t>
      narrowed;  // Weights that should be split in fewer ways than they are.
  bool split_tokens = false;
  std::optional<int32_t>
      fewest_ways;  // The fewest ways in which the input of a row-parallel product is split.

  // If set, the rows of the route that is being placed are terms of a sum over these ranks.
  std::optional<MeshAxis> unreduced;

  // Places each node, and has `settle` redo each of the local graph's means once it is known.
  void run(const std::function<void(Mean&)>& settle);

  // In the rest, `x` is a value of the whole graph, and the results are of the local one.

  const Layout& layout(const Value& x) const { return results_[x.node][x.output].layout; }
  Value get(const Value& x, const Layout& wanted);
  Value get(const Value& x) { return get(x, layout(x)); }

  // A weight's split wins over an activation's, and that over one between tokens. The axis `summed`
  // is split only if no other is.
  Aligned align(const Node& node, const std::vector<Axes>& inputs, int summed = unsplit) {
    return take(node, inputs, choose_splits(node, inputs, summed));
  }

  // The node as it is, on inputs whose `axes` are aligned; each output has the first input's
  // leading axes. Unless the op `keeps_zeros`, it never sees the padding.
  Results map(const Node& node, const std::vector<Axes>& axes, bool keeps_zeros = false);

  // All of x, for one reader. As in Megatron, the backward pass gathers it again, so only the slice
  // is held.
  Value gather(const Value& x);

  // Sums the ranks' terms. With sequence parallelism, each gets only its own tokens.
  Placed reduce(const Value& term, MeshAxis over);

  // The slice that has an equal stretch of each block of tokens, in a tensor with a row for each
  // token. There is none unless the batch's axes can express it.
  std::optional<Slice> blocks_of_tokens(const Shape& shape, int64_t blocks) const;

  // Asks for the weight that this split comes from to be split in fewer ways, so that no head is
  // divided. The whole pass then starts again.
  void narrow(const Split& split, int32_t ways);

 private:
  void place(NodeId id);
  Results place_leaf(const Node& node);
  Value slice_field(const Value& x, const Layout& wanted);
  std::vector<Split> choose_splits(const Node& node, const std::vector<Axes>& inputs,
                                   int summed) const;
  Aligned take(const Node& node, const std::vector<Axes>& inputs, std::vector<Split> splits);
  Value convert(const Value& x, const Layout& wanted);
  Results repeat(const Node& node);
  Value spread(const Value& x);
  Value spread_base(const Value& x);
  Layout token_layout(const Shape& shape) const;
  int choose_blocks(const Value& term) const;

  std::function<bool(const Node&)> stacks_experts_;
  NodeId current_ = no_id;
  std::vector<Results> results_;
  // What spread() made of each output. No sublayer shares it with another, so it never leaves its
  // stage. Nor do a route's rows share it with other nodes.
  std::map<std::tuple<NodeId, int32_t, int32_t, int32_t>, Value> spread_;
  std::map<std::pair<NodeId, int32_t>, Value> fields_;  // Likewise, their slices.
};

}  // namespace ppl
