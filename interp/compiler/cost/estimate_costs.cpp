#include "interp/compiler/cost/estimate_costs.h"

#include <algorithm>
#include <map>

#include "interp/compiler/cost/job_clock.h"
#include "interp/compiler/graph/model_state.h"
#include "interp/compiler/jobs/early_replays.h"
#include "interp/compiler/jobs/handoffs.h"
#include "kernels/visibility.h"

namespace ppl {
namespace {

template <typename Key>
std::vector<StageCost> time_jobs(const Graph& graph, const Rates& rates, int count, Key key,
                                 std::vector<double>* node_seconds = nullptr) {
  struct Clocks {
    JobClock forward, input, weight, backward;
    bool has_replayed = false;
    std::optional<double> replay_seconds;
  };
  std::vector<Clocks> clocks(count);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op->role != Role::compute) continue;
    const double seconds = rates.seconds_of(node);
    auto& [forward, input, weight, backward, has_replayed, replay_seconds] = clocks[key(node)];
    if (!replay_seconds && reads_later_stage(graph, node))
      replay_seconds = has_replayed ? backward.now() : 0;
    has_replayed |= node.replay && !node.transient;
    const double delay =
        (node.job == JobKind::forward ? forward : backward).run(graph, id, seconds, rates);
    if (node_seconds) (*node_seconds)[id] = delay / node.turns();
    if (node.job != JobKind::forward)
      (node.job == JobKind::input ? input : weight).run(graph, id, seconds, rates);
  }
  std::vector<StageCost> costs;
  for (const auto& [forward, input, weight, backward, has_replayed, replay_seconds] : clocks) {
    const double overlap = rates.overlaps() ? input.end() + weight.end() - backward.end() : 0;
    costs.push_back({.forward_seconds = forward.end(),
                     .input_seconds = input.end(),
                     .weight_seconds = weight.end(),
                     .overlap_seconds = overlap,
                     .replay_seconds = replay_seconds.value_or(0)});
  }
  return costs;
}

std::vector<StageCost> mean_of_variants(const Costs& costs) {
  std::vector<StageCost> means(costs.variants[0].size());
  const int64_t count = std::ssize(costs.variant_of);
  for (const int32_t variant : costs.variant_of) {
    for (size_t stage = 0; stage < means.size(); ++stage) {
      const StageCost& cost = costs.variants[variant][stage];
      for (const auto time :
           {&StageCost::forward_seconds, &StageCost::input_seconds, &StageCost::weight_seconds,
            &StageCost::overlap_seconds, &StageCost::replay_seconds}) {
        means[stage].*time += cost.*time / static_cast<double>(count);
      }
      means[stage].forward_bytes += cost.forward_bytes / count;
      means[stage].weight_bytes += cost.weight_bytes / count;
    }
  }
  return means;
}

}  // namespace

Costs estimate_costs(const Graph& graph, const Rates& rates, int stages) {
  const int variants = graph.variants.empty() ? 1 : std::ranges::max(graph.variants) + 1;
  Costs costs{.variant_of = graph.variants,
              .node_seconds = std::vector<double>(graph.size()),
              .contention = rates.contention(graph.mesh.replicas()),
              .starts_in_order = rates.overlaps()};
  const auto job_of = [&](const Node& node) { return node.variant * stages + node.stage; };
  std::vector<StageCost> all =
      time_jobs(graph, rates, variants * stages, job_of, &costs.node_seconds);

  if (graph.mesh.ep > 1 && rates.overlaps()) {
    costs.expert_contention = rates.contention(graph.mesh.expert_axis());
    for (const Node& node : graph.nodes) {
      costs.own_seconds.push_back(
          node.op->role == Role::compute ? rates.seconds_of(node) / node.turns() : 0);
    }
  }

  std::map<JobType, int64_t> sent_bytes;
  for (const Handoff& handoff : Handoffs(graph).list) {
    if (handoff.on_host) continue;
    int32_t counted = no_id;
    bool sent = false;
    for (const JobType& reader : handoff.readers) {
      StageCost& cost = all[reader.variant * stages + reader.stage];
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
  for (auto first = all.begin(); first != all.end(); first += stages)
    costs.variants.emplace_back(first, first + stages);
  costs.stages = variants == 1 ? all : mean_of_variants(costs);
  if (graph.state) {
    for (const Node& node : graph.state->update.nodes)
      costs.update_seconds.push_back(
          node.op->role == Role::variable ? 0 : rates.update_seconds(graph, node));
  }

  int64_t most_bytes = 0;
  for (const auto& [part, bytes] : sent_bytes) most_bytes = std::max(most_bytes, bytes);
  costs.latency_seconds = rates.message_seconds(static_cast<double>(most_bytes));
  return costs;
}

std::vector<StageCost> estimate_sublayers(const Graph& graph, const Rates& rates) {
  return time_jobs(graph, rates, graph.sublayers(),
                   [](const Node& node) { return node.origin.sublayer; });
}

std::vector<StageCost> estimate_layers(const Graph& graph, const Rates& rates) {
  return time_jobs(graph, rates, graph.layers + 2,
                   [](const Node& node) { return node.origin.layer() + 1; });
}

double count_model_flops(const Graph& graph) {
  const std::vector<bool> trained = graph.find_trained();
  double flops = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!node.op->flops) continue;
    if (node.op->attention) {
      const kernel::AttentionOptions& by = node.operation<kernel::Attention>().by;
      // By custom, a query counts all the keys, or a whole window, even if it sees only the
      // earlier.
      const int64_t keys = node.inputs[1].shape()[1];
      const auto counted = static_cast<double>(by.window > 0 ? by.window : keys);
      const double mask = by.causal ? counted / mean_keys_seen(by, keys) : 1;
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
