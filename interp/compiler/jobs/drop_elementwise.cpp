#include "interp/compiler/jobs/drop_elementwise.h"

#include <map>
#include <utility>

#include "interp/compiler/graph/op.h"
#include "interp/compiler/jobs/fuse_elementwise.h"
#include "kernels/map.h"

namespace ppl {
namespace {

// Bounds the work of making one value again, so that it fits in its readers' kernel.
constexpr int most_replayed_ops = 16;

using Output = std::pair<NodeId, int32_t>;

bool is_activation(const Node& node) {
  return node.op->role == Role::compute && node.job == JobKind::forward;
}

bool can_fuse(const Node& reader, const Value& x, const Node& source) {
  return reader.operation_if<kernel::Map>() && reader.origin.sublayer == source.origin.sublayer &&
         views_every_element(x, source);
}

// How the backward pass uses a forward node.
struct Use {
  uint32_t held = 0;  // A bit for each output that it reads in the node's own sublayer.
  bool only_by_maps = true;
};

std::vector<Use> find_uses(const Graph& graph) {
  std::vector<Use> uses(graph.size());
  for (const Node& node : graph.nodes) {
    if (node.job == JobKind::forward) continue;
    for (const Value& x : node.inputs) {
      const Node& source = graph.nodes[x.node];
      if (!is_activation(source)) continue;
      if (source.origin.sublayer == node.origin.sublayer) uses[x.node].held |= 1U << x.output;
      uses[x.node].only_by_maps &= can_fuse(node, x, source);
    }
  }
  return uses;
}

// What it takes to make a node's result again.
struct Recipe {
  int ops = 1;
  std::optional<Output> missing;  // The one tensor that it starts from and that isn't held.
};

class Dropper {
 public:
  explicit Dropper(Graph& graph) : graph_(graph), uses_(find_uses(graph)), recipes_(graph.size()) {}

  void run() {
    std::vector<NodeId> held;
    std::map<Output, int64_t> saved_bytes;  // By holding each missing tensor.
    for (NodeId id = 0; id < graph_.size(); ++id) {
      recipes_[id] = find_recipe(graph_.nodes[id]);
      if (!recipes_[id] || uses_[id].held == 0 || !uses_[id].only_by_maps) continue;
      held.push_back(id);
      if (const std::optional<Output>& missing = recipes_[id]->missing)
        saved_bytes[*missing] += graph_.nodes[id].outputs[0].bytes();
    }
    for (const NodeId id : held) {
      const std::optional<Output>& missing = recipes_[id]->missing;
      if (!missing ||
          saved_bytes[*missing] > graph_.output(missing->first, missing->second).tensor.bytes())
        drop(id);
    }
  }

 private:
  // Dropout is left out, since drawing its mask takes longer than reading its result.
  std::optional<Recipe> find_recipe(const Node& node) const {
    const auto* map = node.operation_if<kernel::Map>();
    if (!map || !is_activation(node) || node.transient ||
        map->program->has(kernel::Opcode::dropout))
      return std::nullopt;
    Recipe recipe;
    for (const Value& x : node.inputs) {
      const Node& source = graph_.nodes[x.node];
      if (source.op->role != Role::compute) continue;
      if (source.transient) return std::nullopt;
      const std::optional<Recipe>& earlier = recipes_[x.node];
      if (earlier) recipe.ops += earlier->ops;
      if (is_held(node, x)) continue;
      const std::optional<Output> missing =
          is_made_again(node, x) ? earlier->missing : std::optional(Output{x.node, x.output});
      if (missing && recipe.missing && missing != recipe.missing) return std::nullopt;
      if (missing) recipe.missing = missing;
    }
    return recipe.ops <= most_replayed_ops ? std::optional(recipe) : std::nullopt;
  }

  bool is_held(const Node& reader, const Value& x) const {
    return graph_.nodes[x.node].origin.sublayer == reader.origin.sublayer &&
           (uses_[x.node].held >> x.output & 1) != 0;
  }

  // Whether a replay of the reader replays x too, which nothing else in the backward pass reads.
  bool is_made_again(const Node& reader, const Value& x) const {
    return recipes_[x.node] && !is_held(reader, x) && can_fuse(reader, x, graph_.nodes[x.node]);
  }

  void drop(NodeId id) {
    Node& node = graph_.nodes[id];
    if (std::exchange(node.transient, true)) return;
    for (const Value& x : node.inputs) {
      if (is_made_again(node, x)) drop(x.node);
    }
  }

  Graph& graph_;
  std::vector<Use> uses_;
  std::vector<std::optional<Recipe>> recipes_;
};

}  // namespace

Graph drop_elementwise(Graph graph) {
  Dropper(graph).run();
  return graph;
}

}  // namespace ppl
