#include "interp/compiler/lower/add_second_entry.h"

#include "interp/compiler/lower/verify.h"

namespace ppl {

void add_second_entry(Assembly& first, Assembly second) {
  verify(second);
  for (size_t rank = 0; rank < first.ranks.size(); ++rank) {
    int64_t& arena_bytes = first.plan.ranks[rank].arena_bytes;
    const int64_t more_bytes =
        std::max<int64_t>(second.plan.ranks[rank].arena_bytes - arena_bytes, 0);
    arena_bytes += more_bytes;
    first.ranks[rank].memory.workspace += more_bytes;
  }
  first.plan.second_entry = std::make_shared<const Plan>(std::move(second.plan));
}

void add_evaluation(Assembly& training, const Graph& graph, const Graph& forward,
                    const Costs& costs, const Strategy& strategy, const Machine& machine) {
  const Pipeline& trained = training.pipeline;
  const PlacedState state = place_state(graph, ranks_of_stages(trained), trained.ranks());

  // Ordered by the training step's times, no more messages are in flight than in that step.
  // A stage takes its microbatches in ascending order, so the loss is summed alike under every
  // schedule. The times still hold: when a stage starts its nth job, those before it have ended n.
  std::vector<int> due(trained.stages());
  Pipeline pipeline{Order(trained.ranks()), trained.chunks, trained.microbatches};
  Timeline timeline{.ranks = std::vector<std::vector<Interval>>(trained.ranks())};
  for (int rank = 0; rank < trained.ranks(); ++rank) {
    for (size_t i = 0; i < trained.order[rank].size(); ++i) {
      Job job = trained.order[rank][i];
      if (job.kind != JobKind::forward) continue;
      job.microbatch = due[job.stage]++;
      pipeline.order[rank].push_back(job);
      timeline.ranks[rank].push_back(training.timeline.ranks[rank][i]);
    }
  }

  add_second_entry(
      training, assemble(forward, state, std::move(pipeline), costs, &timeline, strategy, machine));
}

}  // namespace ppl
