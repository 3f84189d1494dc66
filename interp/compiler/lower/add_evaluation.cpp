// An evaluation is a training step in which no weight is trained, and which has no backward jobs.

#include "interp/compiler/lower/add_evaluation.h"

#include "interp/compiler/graph/model_state.h"
#include "interp/compiler/lower/verify.h"

namespace ppl {
namespace {

// What the means need, in one variant. The backward pass adds them up, and may compute them too.
std::vector<NodeId> find_needed(const Graph& graph) {
  std::vector<bool> read(graph.size());
  std::vector<NodeId> needed;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const bool is_mean =
        node.accumulator != no_id && graph.variable(node.accumulator).owner == no_id;
    if (node.variant > 0 || !(is_mean || read[id])) continue;
    for (const Value& input : node.inputs) read[input.node] = true;
    needed.push_back(id);
  }
  std::ranges::reverse(needed);
  return needed;
}

void drop_dropout(Node& node) {
  auto* operation = std::get_if<kernel::Operation>(&node.attributes);
  if (!operation) return;
  if (auto* map = std::get_if<kernel::Map>(operation)) map->mask.rate = 0;
  if (auto* attention = std::get_if<kernel::Attention>(operation)) attention->by.mask.rate = 0;
}

// The weights are still gathered, and the ranks still agree on the means.
ModelState without_training(const ModelState& trained) {
  ModelState state{.inputs = trained.inputs, .outputs = trained.outputs, .update = trained.update};
  std::vector<NodeId> nodes;
  for (NodeId id = 0; id < state.update.size(); ++id) {
    const Node& node = state.update.nodes[id];
    if (node.job == JobKind::gather_weights || node.origin.variable == no_id) nodes.push_back(id);
  }
  state.update.rearrange(nodes);
  return state;
}

}  // namespace

void add_evaluation(Assembly& training, const Graph& graph, const Strategy& strategy,
                    const Machine& machine) {
  Graph forward = graph;
  forward.variants.clear();
  forward.state = std::make_shared<const ModelState>(without_training(*graph.state));
  forward.rearrange(find_needed(graph));
  for (Node& node : forward.nodes) {
    node.job = JobKind::forward;
    drop_dropout(node);
  }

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

  Assembly evaluation =
      assemble(forward, state, std::move(pipeline), std::move(timeline), strategy, machine);
  verify(evaluation);
  for (int rank = 0; rank < trained.ranks(); ++rank) {
    const RankPlan& own = evaluation.plan.ranks[rank];
    int64_t& arena_bytes = training.plan.ranks[rank].arena_bytes;
    const int64_t more_bytes = std::max<int64_t>(own.arena_bytes - arena_bytes, 0);
    arena_bytes += more_bytes;
    training.ranks[rank].memory.workspace += more_bytes;
  }
  training.plan.evaluation = std::make_shared<const Plan>(std::move(evaluation.plan));
}

}  // namespace ppl
