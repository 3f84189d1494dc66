#include "interp/compiler/cost/estimate_step.h"

#include <algorithm>
#include <utility>

#include "interp/compiler/cost/estimate_costs.h"

namespace ppl {
namespace {

using Intervals = std::vector<Interval>;

std::vector<std::pair<double, double>> crowd(const Intervals& busy, const Rates& rates) {
  std::vector<std::pair<double, int>> changes;
  for (const Interval& interval : busy)
    changes.insert(changes.end(), {{interval.start, 1}, {interval.end, -1}});
  std::ranges::sort(changes);
  std::vector<std::pair<double, double>> events{{0, 0}};
  int busy_ranks = 0;
  for (const auto& [time, change] : changes) {
    const auto [now, seconds] = events.back();
    if (time > now) events.emplace_back(time, seconds + (time - now) * rates.crowding(busy_ranks));
    busy_ranks += change;
  }
  return events;
}

// Of what follows the scheduled jobs: the swap of tied gradients, the norm and the update.
double ending_seconds(const Assembly& assembly, size_t rank, const Costs& costs,
                      const Rates& rates) {
  const StepEnd& ending = assembly.ranks[rank].ending;
  double seconds = 0;
  for (const int64_t bytes : ending.message_bytes)
    seconds += rates.message_seconds(static_cast<double>(bytes));
  for (const NodeId id : ending.nodes) seconds += costs.update_seconds[id];
  return seconds;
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

StepEnding::StepEnding(const Assembly& assembly, const Timeline& timeline, const Costs& costs,
                       const Rates& rates, bool buckets) {
  Intervals busy;
  double whole_at = 0;
  for (size_t rank = 0; rank < timeline.ranks.size(); ++rank) {
    const Intervals& times = timeline.ranks[rank];
    const std::vector<Bucket>& own = assembly.ranks[rank].buckets;
    const double summed_at = buckets && !own.empty() ? own.back().time.end : 0;
    busy.insert(busy.end(), times.begin(), times.end());
    busy.push_back({times.back().end, std::max(times.back().end, summed_at)});
    whole_at = std::max(whole_at, busy.back().end);
  }
  for (size_t rank = 0; rank < timeline.ranks.size(); ++rank)
    updates.push_back({whole_at, whole_at + ending_seconds(assembly, rank, costs, rates)});
  busy.insert(busy.end(), updates.begin(), updates.end());
  events_ = crowd(busy, rates);
}

double StepEnding::crowded(double simulated) const {
  const auto next =
      std::ranges::upper_bound(events_, simulated, {}, &std::pair<double, double>::first);
  if (next == events_.end()) return step_seconds();
  const auto [from, seconds] = next[-1];
  return seconds + (simulated - from) * (next->second - seconds) / (next->first - from);
}

StepEstimate estimate_step(const Graph& graph, const Assembly& assembly, const Costs& costs,
                           const Rates& rates) {
  const Rates free = rates.with_free_links();
  const Costs free_costs = estimate_costs(graph, free, assembly.pipeline.stages());
  const Timeline free_timeline = simulate(assembly.pipeline, free_costs);
  const double seconds = StepEnding(assembly, assembly.timeline, costs, rates).step_seconds();
  const double free_seconds =
      StepEnding(assembly, free_timeline, free_costs, free, false).step_seconds();
  return {seconds, idle_share(assembly.timeline), std::max(seconds - free_seconds, 0.0),
          rates.error()};
}

double estimate_worst_step(const Graph& graph, const Assembly& assembly, const Rates& rates) {
  const Rates worst = rates.at_worst();
  const Costs costs = estimate_costs(graph, worst, assembly.pipeline.stages());
  return StepEnding(assembly, simulate(assembly.pipeline, costs), costs, worst).step_seconds();
}

}  // namespace ppl
