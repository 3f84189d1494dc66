#include "interp/compiler/search/orders/join_backward.h"

#include <utility>

namespace ppl {
namespace {

// What follows a job.
struct Outlook {
  int next = -1;           // On its rank.
  double reader_tail = 0;  // The longest path from its end, through the job that needs its result.
  double tail = 0;         // The longest path from its start.
};

std::vector<Outlook> look_ahead(const Problem& problem, const Sequence& sequence) {
  const auto& [rank_of, jobs] = sequence;
  std::vector<Outlook> outlooks(jobs.size());
  std::vector<int> nexts(problem.limits.ranks, -1), readers(problem.limits.microbatches, -1);
  for (int id = static_cast<int>(jobs.size()) - 1; id >= 0; --id) {
    const auto [kind, stage, microbatch] = jobs[id];
    auto& [next, reader_tail, tail] = outlooks[id];
    next = std::exchange(nexts[rank_of[stage]], id);
    const int reader = kind == JobKind::weight ? -1 : std::exchange(readers[microbatch], id);
    if (reader >= 0) {
      const bool local = rank_of[jobs[reader].stage] == rank_of[stage];
      reader_tail = outlooks[reader].tail + (local ? 0 : problem.costs.latency_seconds);
    }
    tail = problem.costs.stages[stage].seconds(kind) +
           std::max(reader_tail, next < 0 ? 0 : outlooks[next].tail);
  }
  return outlooks;
}

}  // namespace

Sequence join_backward(const Problem& problem, const Sequence& sequence, double makespan) {
  const std::vector<Outlook> outlooks = look_ahead(problem, sequence);
  Clock clock(problem.pipeline(sequence), problem.costs);
  Sequence joined{sequence.rank_of, {}};
  std::vector<bool> absorbed(sequence.jobs.size());
  for (size_t id = 0; id < sequence.jobs.size(); ++id) {
    if (absorbed[id]) continue;
    Job job = sequence.jobs[id];
    const StageCost& cost = problem.costs.stages[job.stage];
    const int next = outlooks[id].next;
    if (job.kind == JobKind::input && gains_when_whole(cost) &&
        sequence.jobs[next] == Job{JobKind::weight, job.stage, job.microbatch}) {
      const double start =
          std::max(clock.now(sequence.rank_of[job.stage]), clock.arrival(job).value());
      if (start + cost.seconds(JobKind::backward) + outlooks[id].reader_tail <= makespan) {
        job.kind = JobKind::backward;
        absorbed[next] = true;
      }
    }
    clock.advance(job);
    joined.jobs.push_back(job);
  }
  return joined;
}

}  // namespace ppl
