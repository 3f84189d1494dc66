#include "interp/compiler/lower/add_state_jobs.h"

#include <algorithm>
#include <utility>

#include "interp/compiler/graph/model_state.h"
#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

Run add_body(RankPlan& plan, StepEnd& ending, const Graph& update, const RankState& state, Job job,
             const std::vector<NodeId>& nodes) {
  LoweredJob lowered = lower_job(update, job.kind, nodes, state, plan.events);
  Run run{.job = job,
          .body = static_cast<int32_t>(plan.bodies.size()),
          .end = static_cast<int32_t>(lowered.body.actions.size())};
  plan.bodies.push_back(std::move(lowered.body));
  plan.events = lowered.events_end;
  ending.footprints.push_back(std::move(lowered.footprint));
  ending.end = std::max(ending.end, lowered.end);
  return run;
}

// All ranks go through the same list of messages, so they can't wait for each other in a cycle.
void swap_tied_gradients(RankPlan& plan, StepEnd& ending, int rank, const ModelState& model,
                         const PlacedState& state) {
  const int32_t first_event = plan.events;
  for (const WeightVariables& weight : model.weights) {
    for (const auto& [accumulator, reduced] : weight.gradients) {
      const std::optional<Ref> buffer = state.ranks[rank].find(model.update, reduced);
      if (!buffer) break;
      const int64_t bytes = model.update.variable(reduced).bytes();
      const auto transfer = [&](Transfer::Direction direction, int peer) {
        plan.step.emplace_back(
            Start{Transfer{direction, peer}, {{*buffer, *buffer, bytes}}, plan.events++});
        ending.message_bytes.push_back(bytes);
      };
      const int source = state.rank_of_stage[state.stages[accumulator].front()];
      if (source != rank) transfer(Transfer::Direction::receive, source);
      for (int peer = 0; source == rank && peer < std::ssize(state.ranks); ++peer) {
        if (peer != rank && state.ranks[peer].find(model.update, reduced))
          transfer(Transfer::Direction::send, peer);
      }
    }
  }
  for (int32_t event = first_event; event < plan.events; ++event)
    plan.step.emplace_back(Await{event});
}

}  // namespace

std::vector<StateJobs> share_out_nodes(const Graph& graph, const PlacedState& state) {
  std::vector<StateJobs> jobs(state.ranks.size());
  std::vector<NodeId> latest(state.ranks.size(), no_id);
  std::map<std::pair<JobKind, int32_t>, int32_t> bucket_counts;  // By stage.
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op->role == Role::variable) continue;
    if (node.origin.variable == no_id) {
      for (StateJobs& own : jobs) own.others[node.job].push_back(id);
      continue;
    }
    for (const int32_t stage : state.stages[node.origin.variable]) {
      const int rank = state.rank_of_stage[stage];
      if (std::exchange(latest[rank], id) == id) continue;
      if (runs_beside(node.job)) {
        jobs[rank].buckets.push_back({{node.job, stage, bucket_counts[{node.job, stage}]++}, id});
      } else {
        jobs[rank].others[node.job].push_back(id);
      }
    }
  }
  return jobs;
}

std::vector<Insertion> lower_buckets(RankPlan& plan, StepEnd& ending, const Graph& update,
                                     const RankState& state, const std::vector<Bucket>& buckets) {
  std::vector<Insertion> insertions;
  std::vector<Insertion> waits;
  for (const Bucket& bucket : buckets) {
    waits.push_back({bucket.awaited, Await{plan.events}});
    insertions.push_back(
        {bucket.started, add_body(plan, ending, update, state, bucket.job, {bucket.node})});
  }
  // Where both are at one point, the link gets its next work before the rank waits.
  insertions.insert(insertions.end(), waits.begin(), waits.end());
  std::ranges::stable_sort(insertions, {}, &Insertion::point);
  return insertions;
}

void end_step(RankPlan& plan, StepEnd& ending, int rank, const ModelState& model,
              const PlacedState& state, const StateJobs& jobs) {
  const auto add = [&](JobKind kind) {
    const auto job = jobs.others.find(kind);
    if (job == jobs.others.end()) return;
    const std::vector<NodeId>& nodes = job->second;
    plan.step.emplace_back(add_body(plan, ending, model.update, state.ranks[rank], {kind}, nodes));
    ending.nodes.insert(ending.nodes.end(), nodes.begin(), nodes.end());
  };
  add(JobKind::finish_gradients);
  swap_tied_gradients(plan, ending, rank, model, state);
  add(JobKind::measure_gradient);
  add(JobKind::update);
}

}  // namespace ppl
