#include "interp/passes/estimate_step.h"

#include <algorithm>
#include <map>
#include <utility>

#include "interp/passes/estimate_costs.h"

namespace ppl {
namespace {

using Intervals = std::vector<Interval>;

// Ranks that share cores all slow down alike, so their events keep their order, and each stretch
// between two events just grows.
double crowded_seconds(const Intervals& busy, const Rates& rates) {
  std::vector<std::pair<double, int>> changes;
  for (const Interval& interval : busy)
    changes.insert(changes.end(), {{interval.start, 1}, {interval.end, -1}});
  std::ranges::sort(changes);
  double seconds = 0;
  double now = 0;
  int places = 0;
  for (const auto& [time, change] : changes) {
    seconds += (time - std::exchange(now, time)) * rates.crowding(places);
    places += change;
  }
  return seconds;
}

// When a rank's gradients are whole. Each stage's are reduced from the end of its last job on.
double reduced_at(const std::vector<Job>& jobs, const Intervals& times, const Costs& costs,
                  const Rates& rates) {
  std::map<int32_t, double> ends;
  for (size_t i = 0; i < jobs.size(); ++i) ends[jobs[i].stage] = times[i].end;
  std::multimap<double, int32_t> by_end;
  for (const auto& [stage, end] : ends)
    by_end.emplace(rates.overlaps() ? end : times.back().end, stage);
  double link = 0;
  for (const auto& [end, stage] : by_end)
    link = std::max(link, end) + costs.stages[stage].reduce_seconds;
  return link;
}

// Of what follows the scheduled jobs: the swap of tied gradients, the norm and the update.
double ending_seconds(const Assembly& assembly, size_t rank, const Rates& rates) {
  const RankPlan& plan = assembly.plan.ranks[rank];
  const RankUsage& usage = assembly.ranks[rank];
  const Mesh& mesh = assembly.plan.mesh;
  const auto ends_step = [](const Instruction& instruction) {
    const auto* run = std::get_if<Run>(&instruction);
    return !run || !is_scheduled(run->job.kind);
  };
  double seconds = 0;
  for (auto at = plan.step.rbegin(); at != plan.step.rend() && ends_step(*at); ++at) {
    if (const auto* transfer = std::get_if<Transfer>(&*at);
        transfer && transfer->address < usage.slots_start) {
      seconds += rates.message_seconds(static_cast<double>(transfer->bytes));
    }
    if (const auto* all = std::get_if<AllGather>(&*at)) {
      for (const MeshAxis axis : {mesh.peers(), mesh.pipeline_axis()}) {
        seconds += rates.collective_seconds({.over = axis}, static_cast<double>(all->bytes));
      }
    }
    const auto* run = std::get_if<Run>(&*at);
    if (!run) continue;
    for (const Action& action : plan.bodies[run->body].actions) {
      const auto* launch = std::get_if<Launch>(&action);
      if (!launch) continue;
      int64_t bytes = 0;
      for (const Tensor& operand : launch->kernel.operands) bytes += operand.bytes();
      const bool rewrites = std::holds_alternative<kernel::AdamW>(launch->kernel.operation);
      seconds += rates.state_seconds(static_cast<double>(rewrites ? 2 * bytes : bytes));
    }
  }
  return seconds;
}

double step_seconds(const Assembly& assembly, const Timeline& timeline, const Costs& costs,
                    const Rates& rates) {
  Intervals busy;
  double whole_at = 0;
  for (size_t rank = 0; rank < timeline.ranks.size(); ++rank) {
    const Intervals& times = timeline.ranks[rank];
    busy.insert(busy.end(), times.begin(), times.end());
    busy.push_back(
        {times.back().end, reduced_at(assembly.pipeline.order[rank], times, costs, rates)});
    whole_at = std::max(whole_at, busy.back().end);
  }
  for (size_t rank = 0; rank < timeline.ranks.size(); ++rank) {
    busy.push_back({whole_at, whole_at + ending_seconds(assembly, rank, rates)});
  }
  return crowded_seconds(busy, rates);
}

// A wait for the weights, before any rank can start, is communication and no bubble.
double idle_share(const Timeline& timeline) {
  double start = timeline.makespan;
  for (const Intervals& jobs : timeline.ranks) start = std::min(start, jobs.front().start);
  double idle_seconds = 0;
  for (const Intervals& jobs : timeline.ranks) {
    double now = start;
    for (const Interval& job : jobs) idle_seconds += job.start - std::exchange(now, job.end);
    idle_seconds += timeline.makespan - now;
  }
  return idle_seconds / ((timeline.makespan - start) * static_cast<double>(timeline.ranks.size()));
}

}  // namespace

StepEstimate estimate_step(const Graph& graph, const Assembly& assembly, const Costs& costs,
                           const Rates& rates) {
  const Rates free = rates.with_free_links();
  const Costs free_costs = estimate_costs(graph, free, assembly.pipeline.stages());
  const Timeline free_timeline = simulate(assembly.pipeline, free_costs);
  const double seconds = step_seconds(assembly, assembly.timeline, costs, rates);
  return {seconds, idle_share(assembly.timeline),
          std::max(seconds - step_seconds(assembly, free_timeline, free_costs, free), 0.0)};
}

}  // namespace ppl
