// Time is counted in slots of one job each. A rank's slots repeat with the period, so a microbatch
// may take each of them once.

#include "interp/compiler/search/orders/periodic.h"

#include <array>
#include <cstdlib>

namespace ppl {
namespace {

// A job of the first microbatch.
struct Step {
  JobKind kind;
  int stage;
  int slot;
};

std::vector<Step> draw_steps(const Problem& problem, const StageRanks& rank_of, int period,
                             Random& random) {
  const int stages = problem.stages();
  std::vector<bool> taken(static_cast<size_t>(problem.limits.ranks) * period);
  std::vector<Step> steps;
  const auto take = [&](JobKind kind, int stage, int slot) {
    while (taken[rank_of[stage] * period + slot % period]) ++slot;
    taken[rank_of[stage] * period + slot % period] = true;
    steps.push_back({kind, stage, slot});
    return slot;
  };

  // The slots for a hop to the next or the previous rank, on either side of a border.
  std::array<int, 4> strides{};
  const int longest = 2 + random.below(3);
  for (int& stride : strides) stride = 1 + random.below(longest);
  const int border = random.below(problem.limits.ranks);
  int slot = 0;
  int from = rank_of[0];
  for (int i = 0; i < 2 * stages; ++i) {
    const int stage = i < stages ? i : 2 * stages - 1 - i;
    const int to = rank_of[stage];
    slot += std::abs(to - from) == 1
                ? strides[(to > from ? 0 : 1) + (std::min(from, to) < border ? 0 : 2)]
                : 1 + random.below(longest);
    slot = take(i < stages ? JobKind::forward : JobKind::input, stage, slot);
    from = to;
  }
  for (int i = stages; i < 2 * stages; ++i) take(JobKind::weight, steps[i].stage, steps[i].slot);
  return steps;
}

// Whether the steady state fits, which holds at least as much as the start and the end do. The
// steps are in their order within a period.
bool fits(const Problem& problem, const StageRanks& rank_of, const std::vector<Step>& steps,
          int period) {
  std::vector<int64_t> room = problem.room_bytes(rank_of);
  // In floating point, since a long pattern's bytes may overflow.
  std::vector<double> held(room.size());
  const auto growth = [&](const Step& step) {
    return static_cast<double>(growth_bytes(problem.costs.stages[step.stage], step.kind));
  };
  for (const Step& step : steps) {
    const int lag = step.slot / period;
    held[rank_of[step.stage]] -= lag * growth(step);
  }
  return std::ranges::all_of(steps, [&](const Step& step) {
    const int rank = rank_of[step.stage];
    return (held[rank] += growth(step)) <= static_cast<double>(room[rank]);
  });
}

}  // namespace

std::optional<Sequence> draw_periodic(const Problem& problem, const StageRanks& rank_of,
                                      Random& random) {
  const int spare = random.below(4) == 0 ? random.below(3 * problem.limits.chunks) : 0;
  const int period = 3 * problem.limits.chunks + spare;
  std::vector<Step> steps = draw_steps(problem, rank_of, period, random);
  const int longest_lag = std::ranges::max(steps, {}, &Step::slot).slot / period;
  std::ranges::stable_sort(steps, {}, [&](const Step& step) { return step.slot % period; });
  if (!fits(problem, rank_of, steps, period)) return std::nullopt;

  Sequence sequence{rank_of, {}};
  for (int round = 0; round < problem.limits.microbatches + longest_lag; ++round) {
    for (const auto& [kind, stage, slot] : steps) {
      const int microbatch = round - slot / period;
      if (microbatch < 0 || microbatch >= problem.limits.microbatches) continue;
      sequence.jobs.push_back({kind, stage, microbatch});
    }
  }
  return sequence;
}

}  // namespace ppl
