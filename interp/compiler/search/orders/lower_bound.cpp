#include "interp/compiler/search/orders/lower_bound.h"

#include <functional>
#include <numeric>

#include "interp/compiler/search/orders/placements.h"

namespace ppl {
namespace {

// When the first microbatch can reach each stage, and last, when it can leave the model.
std::vector<double> first_arrivals(const Problem& problem) {
  std::vector<double> arrivals;
  double now = 0;
  for (int stage = 0; stage < problem.stages(); ++stage) {
    arrivals.push_back(now += problem.hop_seconds(problem.limits.placement, stage));
    now += problem.costs.stages[stage].forward_seconds;
  }
  arrivals.push_back(now);
  return arrivals;
}

// The ranks share all the work, and each first stands idle: until a microbatch reaches it, and
// when its memory is full before any gradient has come back.
double bound_by_work(const Problem& problem) {
  const SearchLimits& limits = problem.limits;
  const double latency = problem.costs.latency_seconds;
  const auto memory = static_cast<double>(std::ranges::max(limits.memory_bytes));
  std::vector<double> work;
  double forward_pass = (limits.ranks - 1) * latency;
  double filling = 0;  // The longest that a rank can run only F jobs.
  double unlimited = 0;
  for (int stage = 0; stage < problem.stages(); ++stage) {
    const StageCost& cost = problem.costs.stages[stage];
    work.push_back(limits.microbatches * problem.work_seconds(stage));
    forward_pass += cost.forward_seconds;
    if (cost.forward_bytes == 0) {
      unlimited += limits.microbatches * cost.forward_seconds;
    } else {
      filling = std::max(filling,
                         cost.forward_seconds * memory / static_cast<double>(cost.forward_bytes));
    }
  }
  const double stalled = std::max(forward_pass - filling - unlimited, 0.0);

  // The k-th rank to get a stage gets none before stage k.
  std::vector<double> idle;
  double reached = 0;
  for (int rank = 0; rank < limits.ranks; ++rank) {
    idle.push_back(std::max(reached, stalled));
    reached += problem.costs.stages[rank].forward_seconds + latency;
  }

  std::ranges::sort(work, std::greater());
  std::vector<double> heaviest{0};  // The work of the k heaviest stages.
  std::partial_sum(work.begin(), work.end(), std::back_inserter(heaviest));
  const auto lightest = [&](int count) { return heaviest.back() - heaviest[work.size() - count]; };

  double bound = 0;
  double idle_sum = 0;
  for (int late = 1; late <= limits.ranks; ++late) {
    idle_sum += idle[limits.ranks - late];
    bound = std::max(bound, (idle_sum + lightest(late * limits.chunks)) / late);
  }
  // Of the `k * ranks + 1` heaviest stages, some rank has `k + 1`.
  for (int k = 0; k < limits.chunks; ++k) {
    const int count = k * limits.ranks + 1;
    bound = std::max(bound, stalled + heaviest[count] - heaviest[count - k - 1] +
                                lightest(limits.chunks - k - 1));
  }
  return bound;
}

// Each stage alone: all its work, or its F and I jobs and the last gradient's way back, or the
// rounds that it needs because only so many microbatches fit at once.
double bound_by_stages(const Problem& problem) {
  const SearchLimits& limits = problem.limits;
  const std::vector<double> arrivals = first_arrivals(problem);
  const std::vector<double> lifetimes = problem.lifetimes(limits.placement);
  const int64_t memory = std::ranges::max(limits.memory_bytes);
  const int count = limits.microbatches;
  double bound = 0;
  for (int stage = 0; stage < problem.stages(); ++stage) {
    const StageCost& cost = problem.costs.stages[stage];
    const double gradient = problem.gradient_seconds(stage);
    const double turn = cost.forward_seconds + gradient;
    const int64_t fitting = cost.forward_bytes == 0
                                ? count
                                : (memory - problem.resident_bytes(stage)) / cost.forward_bytes;
    const auto cap = static_cast<int>(std::clamp<int64_t>(fitting, 1, count));
    const int rounds = (count - 1) / cap + 1;
    const double slower = std::max(cost.forward_seconds, gradient);
    const double in_rounds = rounds * lifetimes[stage] + (count - 1) % cap * slower;
    const double stalled = std::max(lifetimes[stage] - gradient - cap * cost.forward_seconds, 0.0);
    const double outside = lifetimes[0] - lifetimes[stage];
    bound = std::max({bound, arrivals[stage] + stalled + count * problem.work_seconds(stage),
                      outside + stalled + count * turn, outside + in_rounds,
                      lifetimes[0] + (count - 1) * slower});
  }
  return bound;
}

// Bytes times the seconds for which they are held can't pass the memory times the makespan.
double bound_by_memory(const Problem& problem) {
  const std::vector<double> lifetimes = problem.lifetimes(problem.limits.placement);
  double room = 0;
  for (const int64_t bytes : problem.limits.memory_bytes) room += static_cast<double>(bytes);
  double held = 0;
  for (int stage = 0; stage < problem.stages(); ++stage) {
    room -= static_cast<double>(problem.resident_bytes(stage));
    held += static_cast<double>(problem.costs.stages[stage].forward_bytes) * lifetimes[stage];
  }
  return room > 0 ? problem.limits.microbatches * held / room : 0;
}

}  // namespace

double bound_makespan(const Problem& problem) {
  const StageRanks& fixed = problem.limits.placement;
  return std::max({bound_by_work(problem), bound_by_stages(problem), bound_by_memory(problem),
                   fixed.empty() ? 0 : busiest_rank_seconds(problem, fixed)});
}

}  // namespace ppl
