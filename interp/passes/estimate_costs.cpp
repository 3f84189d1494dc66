#include "interp/passes/estimate_costs.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "interp/passes/handoffs.h"

namespace ppl {
namespace {

// Follows one job: its kernels run in turn, and so do the collectives of each axis, beside them.
class JobClock {
 public:
  void run(NodeId id, const Node& node, double seconds, const Rates& rates) {
    for (const Value& input : node.inputs) {
      if (const auto end = ends_.find(input.node); end != ends_.end())
        now_ = std::max(now_, end->second);
    }
    if (!node.collective() || !rates.overlaps()) {
      now_ += seconds;
      return;
    }
    double& link = links_[node.collective()->over];
    ends_[id] = link = std::max(link, now_) + seconds;
  }

  double end() const {
    double end = now_;
    for (const auto& [axis, link] : links_) end = std::max(end, link);
    return end;
  }

 private:
  double now_ = 0;
  std::map<MeshAxis, double> links_;
  std::unordered_map<NodeId, double> ends_;
};

template <typename Key>
std::vector<StageCost> time_jobs(const Graph& graph, const Rates& rates, int count, Key key) {
  struct Clocks {
    JobClock forward, input, weight, backward;
  };
  std::vector<Clocks> clocks(count);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op->role != Role::compute) continue;
    const double seconds =
        node.collective() ? rates.collective_seconds(*node.collective(),
                                                     static_cast<double>(collective_bytes(node)))
                          : rates.kernel_seconds(node);
    auto& [forward, input, weight, backward] = clocks[key(node)];
    (node.part == JobKind::forward ? forward
     : node.part == JobKind::input ? input
                                   : weight)
        .run(id, node, seconds, rates);
    if (node.part != JobKind::forward) backward.run(id, node, seconds, rates);
  }
  std::vector<StageCost> costs;
  for (const auto& [forward, input, weight, backward] : clocks) {
    const double overlap = rates.overlaps() ? input.end() + weight.end() - backward.end() : 0;
    costs.push_back({.forward_seconds = forward.end(),
                     .input_seconds = input.end(),
                     .weight_seconds = weight.end(),
                     .overlap_seconds = overlap});
  }
  return costs;
}

// The collectives that run once in a step (see add_reductions.h).
void time_reductions(const Graph& graph, const Rates& rates, std::vector<StageCost>& stages) {
  using enum Collective::Kind;
  const Mesh& mesh = graph.mesh;
  std::set<std::pair<int32_t, WeightId>> gathered;
  for (const Node& node : graph.nodes) {
    if (node.accumulator == no_id) continue;
    const auto [weight, partial] = graph.accumulators[node.accumulator];
    if (weight == no_id) continue;
    StageCost& stage = stages[node.stage];
    const auto bytes = static_cast<double>(node.outputs[0].bytes());
    stage.reduce_seconds += rates.collective_seconds({all_reduce, partial}, bytes);
    if (!mesh.shards_gradients()) {
      const Collective sum{mesh.shards_optimizer() ? reduce_scatter : all_reduce, mesh.data_axis()};
      stage.reduce_seconds += rates.collective_seconds(sum, bytes);
    }
    if (mesh.shards_optimizer() && !mesh.shards_weights() &&
        gathered.emplace(node.stage, weight).second) {
      const Tensor whole = Tensor::dense(graph.precision, graph.weights[weight].local_shape());
      stage.gather_seconds += rates.collective_seconds({all_gather, mesh.data_axis()},
                                                       static_cast<double>(whole.bytes()));
    }
  }
}

}  // namespace

Costs estimate_costs(const Graph& graph, const Rates& rates, int stages) {
  Costs costs{time_jobs(graph, rates, stages, [](const Node& node) { return node.stage; })};
  time_reductions(graph, rates, costs.stages);

  std::map<Part, int64_t> sent_bytes;
  for (const Handoff& handoff : Handoffs(graph).list) {
    int32_t counted = no_id;
    bool sent = false;
    for (const Part& reader : handoff.readers) {
      StageCost& cost = costs.stages[reader.stage];
      sent |= reader.stage != handoff.writer.stage;
      if (reader.kind == JobKind::weight) cost.weight_bytes += handoff.bytes;
      if (handoff.writer.kind == JobKind::forward && reader.kind != JobKind::forward &&
          reader.stage != counted) {
        cost.forward_bytes += handoff.bytes;
        counted = reader.stage;
      }
    }
    if (sent) sent_bytes[handoff.writer] += handoff.bytes;
  }
  int64_t most_bytes = 0;
  for (const auto& [part, bytes] : sent_bytes) most_bytes = std::max(most_bytes, bytes);
  costs.latency_seconds = rates.message_seconds(static_cast<double>(most_bytes));
  return costs;
}

std::vector<StageCost> estimate_pieces(const Graph& graph, const Rates& rates) {
  return time_jobs(graph, rates, graph.layers + 2,
                   [](const Node& node) { return node.origin.piece; });
}

int64_t collective_bytes(const Node& node) {
  return std::max(node.inputs[0].tensor.bytes(), node.outputs[0].bytes());
}

double count_model_flops(const Graph& graph) {
  const std::vector<bool> trained = graph.find_trained();
  double flops = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!node.op->flops) continue;
    if (node.op->attention) {
      const double mask = node.operation<kernel::Attention>().by.causal ? 2 : 1;
      flops += mask * (trained[id] ? 3 : 1) * node.op->flops(node);
      continue;
    }
    const auto gradients =
        std::ranges::count_if(node.inputs, [&](const Value& x) -> bool { return trained[x.node]; });
    flops += static_cast<double>(1 + gradients) * node.op->flops(node);
  }
  return flops;
}

}  // namespace ppl
