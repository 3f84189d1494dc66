#include "interp/compiler/lower/add_reductions.h"

#include <map>
#include <set>
#include <utility>

#include "interp/compiler/lower/state_body.h"

namespace ppl {
namespace {

using enum Collective::Kind;
using StageBodies = std::map<int32_t, Body>;

// A weight that several of the rank's stages read goes with the first. Each stage has one event.
StageBodies gather_weights(const Graph& graph, const State& state, int rank, int32_t first_event) {
  StageBodies bodies;
  if (!graph.mesh.shards_optimizer() || graph.mesh.shards_weights()) return bodies;
  std::set<WeightId> gathered;
  for (const Node& node : graph.nodes) {
    if (state.rank_of_stage[node.stage] != rank) continue;
    for (const Value& input : node.inputs) {
      const WeightUse* use = graph.nodes[input.node].weight_use();
      if (!use || !gathered.insert(use->weight).second) continue;
      const WeightState& weight = state.ranks[rank].weights.at(use->weight);
      if (!weight.sharded) continue;
      bodies[node.stage].actions.emplace_back(Communicate{{all_gather, graph.mesh.data_axis()},
                                                          weight.copy,
                                                          fixed_at(weight.working),
                                                          weight.elements,
                                                          graph.precision});
    }
  }
  for (auto& [stage, body] : bodies) {
    for (Action& action : body.actions) std::get<Communicate>(action).event = first_event;
    ++first_event;
  }
  return bodies;
}

// Few gradients are partial over tp, and those are small, so the rank just waits for them.
StageBodies reduce_gradients(const Graph& graph, const State& state, int rank, int32_t tp_event,
                             int32_t dp_event) {
  const Mesh& mesh = graph.mesh;
  StageBodies bodies;
  for (const bool over_replicas : {false, true}) {
    for (const auto& [id, sum] : state.ranks[rank].accumulators) {
      const auto [weight, partial] = graph.accumulators[id];
      const int stage = state.accumulator_stages[id];
      if (weight == no_id || state.rank_of_stage[stage] != rank) continue;
      const Ref all = fixed_at(sum.address);
      if (!over_replicas && partial.size > 1) {
        bodies[stage].actions.emplace_back(
            Communicate{{all_reduce, partial}, all, all, sum.elements, DType::f32, tp_event});
        bodies[stage].actions.emplace_back(Await{tp_event});
      } else if (over_replicas && mesh.dp > 1 && !mesh.shards_gradients()) {
        bodies[stage].actions.emplace_back(
            Communicate{{mesh.shards_optimizer() ? reduce_scatter : all_reduce, mesh.data_axis()},
                        all,
                        sum.own,
                        state.ranks[rank].weights.at(weight).elements,
                        DType::f32,
                        dp_event});
      }
    }
  }
  return bodies;
}

}  // namespace

void add_reductions(RankPlan& plan, int rank, const Graph& graph, const State& state) {
  if (graph.mesh.peers().size == 1) return;
  const int32_t tp_event = plan.events++;
  const int32_t dp_event = plan.events++;
  StageBodies reductions = reduce_gradients(graph, state, rank, tp_event, dp_event);
  const bool runs_beside =
      graph.mesh.dp > 1 && !graph.mesh.shards_gradients() && !reductions.empty();

  std::vector<Instruction> step;
  std::map<int32_t, int32_t> gather_events;
  for (auto& [stage, body] : gather_weights(graph, state, rank, plan.events)) {
    gather_events[stage] = plan.events++;
    step.emplace_back(add_body(plan, {JobKind::gather_weights, stage}, std::move(body)));
  }
  std::map<int32_t, int64_t> jobs_left;
  for (const Instruction& instruction : plan.step) {
    if (const auto* run = std::get_if<Run>(&instruction)) ++jobs_left[run->job.stage];
  }
  // A reduction starts after the sends that follow its stage's last job: others wait for those.
  std::optional<Run> due;
  for (Instruction& instruction : plan.step) {
    if (due && !std::holds_alternative<Transfer>(instruction))
      step.emplace_back(*std::exchange(due, {}));
    if (const auto* run = std::get_if<Run>(&instruction)) {
      const int32_t stage = run->job.stage;
      if (const auto event = gather_events.extract(stage)) step.emplace_back(Await{event.mapped()});
      if (--jobs_left[stage] == 0 && reductions.contains(stage)) {
        due = add_body(plan, {JobKind::reduce_gradients, stage}, std::move(reductions[stage]));
      }
    }
    step.push_back(std::move(instruction));
  }
  if (due) step.emplace_back(*due);
  if (runs_beside) step.emplace_back(Await{dp_event});
  plan.step = std::move(step);
}

}  // namespace ppl
