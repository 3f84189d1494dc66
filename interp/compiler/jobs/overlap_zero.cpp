#include "interp/compiler/jobs/overlap_zero.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

// One pass over one layer.
struct Stretch {
  std::vector<NodeId> gathers;
  std::vector<NodeId> work;
  std::vector<NodeId> scatters;
  std::vector<NodeId> additions;  // Of what those bring, to the accumulators.
};

class ZeroOverlapper {
 public:
  explicit ZeroOverlapper(Graph& graph) : graph_(graph), moved_(graph.size()) {}

  void run() {
    for (NodeId id = 0; id < graph_.size(); ++id) sort_in(id);
    const Stretch none;
    append(stretches_.front().gathers);
    for (size_t i = 0; i < stretches_.size(); ++i) {
      const Stretch& before = i > 0 ? stretches_[i - 1] : none;
      const Stretch& after = i + 1 < stretches_.size() ? stretches_[i + 1] : none;
      std::vector<NodeId> calls = after.gathers;
      calls.insert(calls.end(), before.scatters.begin(), before.scatters.end());
      interleave(stretches_[i].work, calls);
      append(before.additions);
    }
    append(stretches_.back().scatters);
    append(stretches_.back().additions);
    graph_.rearrange(order_);
  }

 private:
  void sort_in(NodeId id) {
    Node& node = graph_.nodes[id];
    if (node.op->role != Role::compute) return order_.push_back(id);
    if (!previous_ || !in_one_pass_of_a_layer(*previous_, node)) {
      stretches_.emplace_back();
      calls_.clear();
    }
    previous_ = &node;
    const bool adds_shard = node.accumulator != no_id && graph_.nodes[node.inputs[0].node].of_zero;
    for (Value& input : node.inputs) {
      if (moved_[input.node]) std::tie(input.node, input.output) = *moved_[input.node];
    }
    Stretch& own = stretches_.back();
    if (!node.of_zero) return (adds_shard ? own.additions : own.work).push_back(id);

    // A sum's order may depend on what travels with it, and no cut divides a sublayer.
    const bool gathers = node.collective()->kind == Collective::Kind::all_gather;
    const auto [entry, fresh] = calls_.try_emplace(
        {node.job, gathers ? no_id : node.origin.sublayer, node.collective()->over}, id);
    if (fresh) return (gathers ? own.gathers : own.scatters).push_back(id);
    Node& call = graph_.nodes[entry->second];
    moved_[id] = {entry->second, static_cast<int32_t>(call.outputs.size())};
    call.inputs.insert(call.inputs.end(), node.inputs.begin(), node.inputs.end());
    call.results = graph_.results_of(entry->second);
    for (const Value& result : graph_.results_of(id))
      call.results.push_back({no_id, moved_[id]->second, result.tensor, result.offset});
    call.outputs.push_back(node.outputs[0]);
  }

  // A call that is queued behind another holds up the rank's later calls on every link. So each
  // starts when as large a share of the work is done as the calls before it have of the bytes.
  void interleave(const std::vector<NodeId>& work, const std::vector<NodeId>& calls) {
    const auto bytes_of = [&](NodeId id) {
      return static_cast<double>(collective_bytes(graph_.nodes[id]));
    };
    double bytes = 0;
    double flops = 0;
    for (const NodeId id : calls) bytes += bytes_of(id);
    for (const NodeId id : work) flops += flops_of(graph_.nodes[id]);

    auto next = work.begin();
    double ahead = 0;  // The FLOPs that are due before the next call.
    for (const NodeId call : calls) {
      for (; next != work.end() && ahead > flops_of(graph_.nodes[*next]) / 2; ++next) {
        ahead -= flops_of(graph_.nodes[*next]);
        order_.push_back(*next);
      }
      order_.push_back(call);
      ahead += flops * bytes_of(call) / bytes;
    }
    order_.insert(order_.end(), next, work.end());
  }

  void append(const std::vector<NodeId>& nodes) {
    order_.insert(order_.end(), nodes.begin(), nodes.end());
  }

  Graph& graph_;
  std::vector<Stretch> stretches_;
  const Node* previous_ = nullptr;
  std::map<std::tuple<JobKind, int32_t, MeshAxis>, NodeId> calls_;  // Of the latest stretch.
  std::vector<std::optional<std::pair<NodeId, int32_t>>> moved_;    // To another call's output.
  std::vector<NodeId> order_;
};

}  // namespace

Graph overlap_zero(Graph graph) {
  if (std::ranges::any_of(graph.nodes, &Node::of_zero)) ZeroOverlapper(graph).run();
  return graph;
}

}  // namespace ppl
