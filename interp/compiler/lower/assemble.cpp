#include "interp/compiler/lower/assemble.h"

#include <algorithm>

#include "interp/compiler/lower/add_optimizer.h"
#include "interp/compiler/lower/add_reductions.h"
#include "interp/compiler/lower/add_replay_jobs.h"
#include "interp/compiler/lower/set_up_state.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

// Each has an address in the plan. Llama 3.1 405B with 1,280 microbatches has about 3 million.
constexpr double max_slots = 1 << 25;

void check_size(const Handoffs& handoffs, const Strategy& strategy) {
  const auto microbatches = static_cast<double>(strategy.batch.microbatches);
  if (microbatches * static_cast<double>(handoffs.list.size()) > max_slots) {
    throw Diagnostic(strategy.span, "the step is too large to plan")
        .note(fmt::format("its jobs hand on {} tensors for each of {} microbatches, and the limit "
                          "is {} in all",
                          handoffs.list.size(), microbatches, max_slots));
  }
  double bytes = 0;
  for (const Handoff& handoff : handoffs.list) bytes += static_cast<double>(handoff.bytes);
  if (bytes * microbatches > 0x1p61) {
    throw Diagnostic(strategy.span,
                     "the step is too large to plan: its activations pass 2^61 bytes");
  }
}

int64_t workspace_bytes(const RankPlan& plan, int threads, const Machine& machine) {
  int64_t most = 0;
  const auto consider = [&](const Body& body) {
    for (const Action& action : body.actions) {
      if (const auto* launch = std::get_if<Launch>(&action)) {
        most = std::max(most, machine.workspace_bytes(launch->kernel, threads));
      }
    }
  };
  consider(plan.initialize);
  consider(plan.setup);
  std::ranges::for_each(plan.bodies, consider);
  return aligned(most);
}

}  // namespace

int Assembly::fullest_rank() const {
  const auto peak = [](const RankUsage& rank) { return rank.memory.peak(); };
  return static_cast<int>(std::ranges::max_element(ranks, {}, peak) - ranks.begin());
}

Assembly assemble(const Graph& graph, Pipeline pipeline, const Costs& costs,
                  const Strategy& strategy, const Machine& machine) {
  const State state = place_state(graph, ranks_of_stages(pipeline), pipeline.ranks());
  Timeline timeline = simulate(pipeline, costs);
  return assemble(graph, state, std::move(pipeline), std::move(timeline), strategy, machine);
}

Assembly assemble(const Graph& graph, const State& state, Pipeline pipeline, Timeline timeline,
                  const Strategy& strategy, const Machine& machine) {
  const Handoffs handoffs(graph);
  check_size(handoffs, strategy);
  const std::vector<int>& rank_of = state.rank_of_stage;

  Assembly assembly{
      .plan = {.mesh = graph.mesh, .batch = strategy.batch, .threads = strategy.threads},
      .timeline = std::move(timeline),
      .handoffs = handoffs.list};
  for (WeightId id = 0; id < std::ssize(graph.weights); ++id) {
    const Weight& weight = graph.weights[id];
    const WeightState& held = state.ranks[state.weight_owners[id]].weights.at(id);
    assembly.plan.weights.push_back({weight.path(), weight.shape, !weight.initializer,
                                     portion_of(graph, id, held.sharded), held.elements});
  }
  const auto tasks = add_communication(pipeline, assembly.timeline, handoffs);
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    check_interrupt();
    // The arena holds the state, the temporaries, the slots and the workspace, in that order.
    const RankState& own = state.ranks[rank];
    Bodies bodies = lower_jobs(graph, handoffs, own, pipeline.order[rank]);
    PlacedStep step = place_slots(tasks[rank], rank, bodies, handoffs, rank_of);

    RankPlan plan{.initialize = initialize_weights(graph, own),
                  .setup = set_up_state(graph, own),
                  .bodies = std::move(bodies.list),
                  .step = std::move(step.instructions),
                  .events = step.events,
                  .workspace = step.end,
                  .totals = own.totals,
                  .flag = own.flag};
    add_reductions(plan, rank, graph, state);
    add_replay_jobs(plan);
    add_optimizer(plan, rank, graph, state, strategy.optimizer);
    plan.arena_bytes = plan.workspace + workspace_bytes(plan, strategy.threads, machine);
    plan.weights.resize(graph.weights.size());
    for (const auto& [id, weight] : own.weights) plan.weights[id] = weight.held();

    Memory memory = own.memory;
    memory.activations = step.end - own.bytes;
    memory.workspace += plan.arena_bytes - plan.workspace;
    assembly.ranks.push_back({memory, pipeline.order[rank][step.occupancy.peak_job],
                              std::move(bodies.footprints), bodies.end, std::move(step.occupancy)});
    assembly.plan.ranks.push_back(std::move(plan));
  }
  assembly.pipeline = std::move(pipeline);
  return assembly;
}

}  // namespace ppl
