#include "interp/compiler/lower/assemble.h"

#include <algorithm>
#include <set>

#include "interp/compiler/graph/model_state.h"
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

// Of each pair, one job is an F or else a W.
std::vector<JobKind> kinds_to_move(const std::vector<Job>& jobs, const Pairs& pairs) {
  std::set<JobKind> kinds;
  for (const auto& [job, interleaving] : pairs) {
    const bool has_forward =
        jobs[job].kind == JobKind::forward || jobs[job + 1].kind == JobKind::forward;
    kinds.insert(has_forward ? JobKind::forward : JobKind::weight);
  }
  return {kinds.begin(), kinds.end()};
}

Plan describe_plan(const Graph& graph, const Strategy& strategy) {
  Plan plan{.mesh = graph.mesh,
            .batch = strategy.batch,
            .threads = strategy.threads,
            .input_count = graph.variable(graph.state->inputs).elements,
            .weight_count = std::ssize(graph.weights),
            .variables = graph.state->saved};
  for (const Mean& mean : graph.means)
    plan.means.push_back(
        {mean.name, mean.per_sample, mean.loss_weight.has_value(), mean.width, mean.counts_rows});
  return plan;
}

}  // namespace

int Assembly::fullest_rank() const {
  const auto peak = [](const RankUsage& rank) { return rank.memory.peak(); };
  return static_cast<int>(std::ranges::max_element(ranks, {}, peak) - ranks.begin());
}

int64_t Assembly::count_pairs() const {
  int64_t count = 0;
  for (const std::vector<Interval>& times : timeline.ranks)
    count += std::ranges::count(times, true, &Interval::paired);
  return count;
}

int64_t Assembly::host_bytes() const {
  int64_t most = 0;
  for (const RankUsage& rank : ranks) most = std::max(most, rank.memory.host);
  return most;
}

Assembly assemble(const Graph& graph, Pipeline pipeline, const Costs& costs,
                  const Strategy& strategy, const Machine& machine) {
  const PlacedState state = place_state(graph, ranks_of_stages(pipeline), pipeline.ranks());
  return assemble(graph, state, std::move(pipeline), costs, nullptr, strategy, machine);
}

Assembly assemble(const Graph& graph, const PlacedState& state, Pipeline pipeline,
                  const Costs& costs, const Timeline* times, const Strategy& strategy,
                  const Machine& machine) {
  const Handoffs handoffs(graph);
  check_size(handoffs, strategy);
  const std::vector<int>& rank_of = state.rank_of_stage;

  const ModelState& model = *graph.state;
  std::vector<StateJobs> initialize_jobs = share_out_nodes(model.initialize, state);
  std::vector<StateJobs> setup_jobs = share_out_nodes(model.setup, state);
  std::vector<StateJobs> update_jobs = share_out_nodes(model.update, state);
  const auto stages = nodes_by_stage(graph, pipeline.stages());
  std::vector<Bodies> all_bodies;
  std::vector<std::vector<Bucket>> buckets;
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    check_interrupt();
    all_bodies.push_back(
        lower_jobs(graph, stages, handoffs, state.ranks[rank], pipeline.order[rank]));
    buckets.push_back(std::move(update_jobs[rank].buckets));
  }

  std::vector<Interleavings> interleavings;
  interleavings.reserve(all_bodies.size());
  for (const Bodies& bodies : all_bodies) interleavings.emplace_back(bodies, costs);
  const auto interleave = [&](int rank, const Job& first, const Job& second) -> auto& {
    const auto& index = all_bodies[rank].index;
    return interleavings[rank].of(index.at(handoffs.type_of(first)),
                                  index.at(handoffs.type_of(second)));
  };
  std::vector<Turn> turns;
  if (strategy.pairs_jobs && !costs.own_seconds.empty() && !times) {
    turns = pair_jobs(pipeline, costs, [&](int rank, const Job& first, const Job& second) {
      return interleave(rank, first, second).saved_seconds;
    });
  }
  std::vector<Pairs> pairs(pipeline.ranks());
  for (const auto& [rank, job, seconds] : turns) {
    if (seconds > 0)
      pairs[rank][job] =
          &interleave(rank, pipeline.order[rank][job], pipeline.order[rank][job + 1]);
  }

  Assembly assembly{
      .plan = describe_plan(graph, strategy),
      .state = graph.state,
      .timeline = spread_buckets(graph, pipeline, turns, costs, handoffs, all_bodies, buckets),
      .handoffs = handoffs.list};
  if (!times) times = &assembly.timeline;
  const auto tasks = add_communication(pipeline, *times, handoffs);
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    check_interrupt();
    // The arena holds the state, the temporaries, the slots and the workspace, in that order.
    // Outside the scheduled jobs no slot is in use, so temporaries may run on into those.
    const RankState& own = state.ranks[rank];
    Bodies& bodies = all_bodies[rank];
    if (!pairs[rank].empty())
      move_apart(bodies, kinds_to_move(pipeline.order[rank], pairs[rank]), own.bytes);
    PlacedStep step = place_slots(tasks[rank], pairs[rank], rank, bodies, handoffs, rank_of, own);

    constexpr JobKind once = JobKind::update;
    LoweredJob initialize =
        lower_job(model.initialize, once, initialize_jobs[rank].others[once], own, 0);
    LoweredJob setup = lower_job(model.setup, once, setup_jobs[rank].others[once], own, 0);
    RankPlan plan{.initialize = std::move(initialize.body),
                  .setup = std::move(setup.body),
                  .bodies = std::move(bodies.list),
                  .events = std::max({step.events, initialize.events_end, setup.events_end}),
                  .inputs = own.addresses[model.inputs],
                  .outputs = own.addresses[model.outputs]};
    StepEnd ending;
    plan.step = split_runs(std::move(step.instructions),
                           lower_buckets(plan, ending, model.update, own, buckets[rank]),
                           tasks[rank], times->ranks[rank], pairs[rank], bodies.footprints, costs);
    end_step(plan, ending, rank, model, state, update_jobs[rank]);
    plan.workspace = std::max({step.end, ending.end, initialize.end, setup.end});
    plan.arena_bytes = plan.workspace + workspace_bytes(plan, strategy.threads, machine);
    for (const VariableId id : model.saved_ids) plan.variables.push_back(own.find(graph, id));

    Memory memory = own.memory;
    memory.host = plan.host_arena_bytes = step.host_end - host_start;
    memory.activations = step.end - own.bytes;
    memory.workspace += plan.arena_bytes - step.end;
    assembly.ranks.push_back({memory, pipeline.order[rank][step.occupancy.peak_job],
                              std::move(bodies.footprints), bodies.end, std::move(step.occupancy),
                              std::move(buckets[rank]), std::move(ending)});
    assembly.plan.ranks.push_back(std::move(plan));
  }
  assembly.pipeline = std::move(pipeline);
  return assembly;
}

}  // namespace ppl
