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
