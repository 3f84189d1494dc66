#include "interp/compiler/lower/add_state_jobs.h"

#include <algorithm>

#include "interp/compiler/graph/model_state.h"
#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

class StepBuilder {
 public:
  StepBuilder(RankPlan& plan, int rank, const Graph& graph, const PlacedState& state,
              const StateJobs& jobs)
      : plan_(plan), rank_(rank), model_(*graph.state), state_(state), jobs_(jobs) {}

  StepEnd run() {
    std::vector<Instruction> scheduled = std::exchange(plan_.step, {});
    plan_.step.reserve(scheduled.size() + 3 * jobs_.size());
    std::map<int32_t, int64_t> jobs_left;
    for (const Instruction& instruction : scheduled) {
      if (const auto* run = std::get_if<Run>(&instruction)) ++jobs_left[run->job.stage];
    }
    std::map<int32_t, std::vector<int32_t>> gathers;
    for (const auto& [stage, count] : jobs_left)
      add(JobKind::gather_weights, stage, gathers[stage]);

    // A reduction starts after the sends that follow its stage's last job: others wait for those.
    std::vector<int32_t> reductions;
    std::optional<int32_t> due;
    for (Instruction& instruction : scheduled) {
      if (due && !transfer_of(instruction))
        add(JobKind::reduce_gradients, *std::exchange(due, {}), reductions);
      if (const auto* run = std::get_if<Run>(&instruction)) {
        await(gathers[run->job.stage]);
        if (--jobs_left[run->job.stage] == 0) due = run->job.stage;
      }
      plan_.step.push_back(std::move(instruction));
    }
    if (due) add(JobKind::reduce_gradients, *due, reductions);
    await(reductions);

    swap_tied_gradients();
    for (const JobKind kind : {JobKind::measure_gradient, JobKind::update})
      add(kind, 0, reductions);
    return std::move(result_);
  }

 private:
  // Adds to `events` those that the job leaves to be awaited.
  void add(JobKind kind, int32_t stage, std::vector<int32_t>& events) {
    const auto job = jobs_.find({kind, stage});
    if (job == jobs_.end()) return;
    const std::vector<NodeId>& nodes = job->second;
    LoweredJob lowered = lower_job(model_.update, kind, nodes, state_.ranks[rank_], plan_.events);
    plan_.step.emplace_back(Run{{kind, stage}, static_cast<int32_t>(plan_.bodies.size())});
    plan_.bodies.push_back(std::move(lowered.body));
    plan_.events = lowered.events_end;
    events.insert(events.end(), lowered.awaited_later.begin(), lowered.awaited_later.end());
    result_.footprints.push_back(std::move(lowered.footprint));
    result_.end = std::max(result_.end, lowered.end);
    if (!runs_beside(kind)) result_.nodes.insert(result_.nodes.end(), nodes.begin(), nodes.end());
  }

  void await(std::vector<int32_t>& events) {
    for (const int32_t event : events) plan_.step.emplace_back(Await{event});
    events.clear();
  }

  // All ranks go through the same list of messages, so they can't wait for each other in a cycle.
  void swap_tied_gradients() {
    std::vector<int32_t> events;
    for (const WeightVariables& weight : model_.weights) {
      for (const auto& [accumulator, reduced] : weight.gradients) {
        const std::optional<Ref> buffer = state_.ranks[rank_].find(model_.update, reduced);
        if (!buffer) break;
        const int64_t bytes = model_.update.variable(reduced).bytes();
        const auto transfer = [&](Transfer::Direction direction, int peer) {
          events.push_back(plan_.events++);
          plan_.step.emplace_back(
              Start{Transfer{direction, peer}, *buffer, *buffer, bytes, events.back()});
          result_.message_bytes.push_back(bytes);
        };
        const int source = state_.rank_of_stage[state_.stages[accumulator].front()];
        if (source != rank_) transfer(Transfer::Direction::receive, source);
        for (int peer = 0; source == rank_ && peer < std::ssize(state_.ranks); ++peer) {
          if (peer != rank_ && state_.ranks[peer].find(model_.update, reduced))
            transfer(Transfer::Direction::send, peer);
        }
      }
    }
    await(events);
  }

  RankPlan& plan_;
  int rank_;
  const ModelState& model_;
  const PlacedState& state_;
  const StateJobs& jobs_;
  StepEnd result_;
};

}  // namespace

std::vector<StateJobs> share_out_nodes(const Graph& graph, const PlacedState& state) {
  std::vector<StateJobs> jobs(state.ranks.size());
  std::vector<NodeId> latest(state.ranks.size(), no_id);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op->role == Role::variable) continue;
    if (node.origin.variable == no_id) {
      for (StateJobs& own : jobs) own[{node.job, 0}].push_back(id);
      continue;
    }
    for (const int32_t stage : state.stages[node.origin.variable]) {
      const int rank = state.rank_of_stage[stage];
      if (std::exchange(latest[rank], id) != id)
        jobs[rank][{node.job, runs_beside(node.job) ? stage : 0}].push_back(id);
    }
  }
  return jobs;
}

StepEnd add_state_jobs(RankPlan& plan, int rank, const Graph& graph, const PlacedState& state,
                       const StateJobs& jobs) {
  return StepBuilder(plan, rank, graph, state, jobs).run();
}

}  // namespace ppl
