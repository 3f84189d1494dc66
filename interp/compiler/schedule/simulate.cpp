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

std::optional<double> Clock::arrival_of_pair(const Job& first, const Job& second) const {
  const std::optional<double> one = arrival(first, 0);
  const std::optional<double> other = arrival(second, 0);
  return one && other ? std::max(one, other) : std::nullopt;
}

void Clock::advance_pair(const Job& first, const Job& second, double seconds) {
  double& now = now_[rank_of_[first.stage]];
  now = std::max(now, arrival_of_pair(first, second).value()) + seconds;
  for (const Job& job : {first, second}) {
    if (job.kind != JobKind::weight) ends_[index(job)] = now;
  }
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
