#include "interp/compiler/jobs/offload.h"

#include <algorithm>
#include <map>
#include <utility>

#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

const Op offload_op{.name = name_of(HostCopy::offload)};
const Op reload_op{.name = name_of(HostCopy::reload)};

class Offloader {
 public:
  explicit Offloader(Graph& graph)
      : graph_(graph), size_(graph.size()), before_(size_), after_(size_) {}

  void run() {
    for (NodeId id = 0; id < size_; ++id) {
      // The gathers of `zero` run a layer ahead, so they don't say how far a pass has come.
      if (graph_.nodes[id].op->role != Role::compute || graph_.nodes[id].of_zero) continue;
      if (graph_.nodes[id].job == JobKind::forward) {
        sublayer_ends_[graph_.nodes[id].origin.sublayer] = id;
      } else {
        redirect(id);
      }
    }
    for (NodeId id = size_; id < graph_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (node.copies_to_host()) after_[sublayer_ends_.at(node.origin.sublayer)].push_back(id);
    }
    std::vector<NodeId> order;
    for (NodeId id = 0; id < size_; ++id) {
      order.insert(order.end(), before_[id].begin(), before_[id].end());
      order.push_back(id);
      order.insert(order.end(), after_[id].begin(), after_[id].end());
    }
    graph_.rearrange(order);
  }

 private:
  // How far a stage's backward pass has come, as the first nodes of some layers' work.
  struct Progress {
    int32_t layer;
    NodeId current;
    NodeId reloading;  // The latest layer that needed a reload, and the one before that.
    NodeId earlier;
  };

  void redirect(NodeId reader) {
    const int32_t stage = graph_.nodes[reader].stage;
    const int32_t layer = graph_.nodes[reader].origin.layer();
    Progress& at =
        stages_.try_emplace(stage, Progress{layer, reader, reader, reader}).first->second;
    if (std::exchange(at.layer, layer) != layer) at.current = reader;
    for (size_t i = 0; i < graph_.nodes[reader].inputs.size(); ++i) {
      const Value x = graph_.nodes[reader].inputs[i];
      const Node& source = graph_.nodes[x.node];
      if (source.op->role != Role::compute || source.job != JobKind::forward ||
          source.stage != stage || !source.maker(x.output).offloaded) {
        continue;
      }
      const JobKind job = graph_.nodes[reader].job;
      const auto [reload, fresh] = reloads_.try_emplace({x.node, x.output});
      if (fresh) {
        if (at.reloading != at.current) at.earlier = std::exchange(at.reloading, at.current);
        const NodeId out = add_copy(offload_op, HostCopy::offload, x, JobKind::forward);
        reload->second = add_copy(reload_op, HostCopy::reload, graph_.output(out), job);
        before_[at.earlier].push_back(reload->second);
      }
      if (job == JobKind::input) graph_.nodes[reload->second].job = job;
      graph_.nodes[reader].inputs[i] = {reload->second, 0, x.tensor, x.offset};
    }
  }

  NodeId add_copy(const Op& op, HostCopy direction, const Value& x, JobKind job) {
    const Value whole = graph_.output(x.node, x.output);
    const Node& source = graph_.nodes[x.node];
    Node copy{.op = &op,
              .attributes = direction,
              .inputs = {whole},
              .outputs = {whole.tensor},
              .origin = source.origin,
              .stage = source.stage,
              .job = job};
    copy.origin.forward = source.host_copy() ? source.origin.forward : x.node;
    graph_.nodes.push_back(std::move(copy));
    return graph_.size() - 1;
  }

  Graph& graph_;
  NodeId size_;
  std::vector<std::vector<NodeId>> before_, after_;  // The copies that go beside each node.
  std::map<int32_t, NodeId> sublayer_ends_;          // In the forward pass.
  std::map<int32_t, Progress> stages_;
  std::map<std::pair<NodeId, int32_t>, NodeId> reloads_;
};

}  // namespace

Graph offload(Graph graph) {
  const auto is_offloaded = [](const Node& node) {
    return std::ranges::any_of(node.members(), &Node::offloaded);
  };
  if (std::ranges::any_of(graph.nodes, is_offloaded)) Offloader(graph).run();
  return graph;
}

}  // namespace ppl
