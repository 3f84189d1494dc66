#include "interp/compiler/schedule/simulate.h"

#include <algorithm>

namespace ppl {

Clock::Clock(const Pipeline& pipeline, const Costs& costs)
    : costs_(costs),
      rank_of_(ranks_of_stages(pipeline)),
      microbatches_(pipeline.microbatches),
      now_(pipeline.ranks()),
      ends_(2 * rank_of_.size() * microbatches_, -1) {}

double Clock::makespan() const { return std::ranges::max(now_); }

size_t Clock::index(const Job& job) const {
  const size_t row = 2 * static_cast<size_t>(job.stage) + (job.kind == JobKind::forward ? 0 : 1);
  return row * microbatches_ + job.microbatch;
}

std::optional<double> Clock::arrival(const Job& job) const {
  const std::optional<Job> need = dependency(job, static_cast<int>(rank_of_.size()));
  if (!need) return 0;
  const double end = ends_[index(*need)];
  if (end < 0) return std::nullopt;
  const bool local = rank_of_[need->stage] == rank_of_[job.stage];
  const StageCost& cost = costs_.of(job);
  const double head_start =
      covers(job.kind, JobKind::input) ? std::min(cost.replay_seconds, cost.seconds(job.kind)) : 0;
  return end + (local ? 0 : costs_.latency_seconds - head_start);
}

void Clock::advance(const Job& job, double arrives) {
  double& now = now_[rank_of_[job.stage]];
  now = std::max(now, arrives) + costs_.of(job).seconds(job.kind);
  if (job.kind != JobKind::weight) ends_[index(job)] = now;
}

Timeline simulate(const Pipeline& pipeline, const Costs& costs) {
  Timeline timeline{.ranks = std::vector<std::vector<Interval>>(pipeline.ranks())};
  Clock clock(pipeline, costs);
  int64_t sequence = 0;
  clock.run(pipeline.order, [&](int rank, const Job& job) {
    const double start = std::max(clock.now(rank), clock.arrival(job).value());
    const double end = start + costs.of(job).seconds(job.kind);
    timeline.ranks[rank].push_back({start, end, sequence++});
  });
  timeline.makespan = clock.makespan();
  return timeline;
}

}  // namespace ppl
