#include "interp/compiler/search/orders/policies.h"

#include "interp/compiler/search/orders/placements.h"

namespace ppl {
namespace {

// `fill` is the share of the tightest rank's memory that the caps would take if all were reached.
// `depth` bounds them, as a multiple of the microbatches that would just keep the ranks busy.
std::vector<double> caps_by_lifetime(const Problem& problem, const StageRanks& rank_of, double fill,
                                     double depth, double extra) {
  const std::vector<int64_t> room = problem.room_bytes(rank_of);
  std::vector<double> caps = problem.lifetimes(rank_of);
  std::vector<double> work(room.size()), held(room.size());
  for (int stage = 0; stage < problem.stages(); ++stage) {
    work[rank_of[stage]] += problem.work_seconds(stage);
    held[rank_of[stage]] +=
        caps[stage] * static_cast<double>(problem.costs.stages[stage].forward_bytes);
  }
  double period = std::ranges::max(work) / depth;
  for (size_t rank = 0; rank < room.size(); ++rank) {
    if (room[rank] <= 0) continue;
    period = std::max(period, held[rank] / (fill * static_cast<double>(room[rank])));
  }
  for (double& cap : caps) {
    cap = std::min<double>((period > 0 ? cap / period : 0) + extra, problem.limits.microbatches);
  }
  return caps;
}

}  // namespace

ListPolicy plain_policy(const Problem& problem, const StageRanks& rank_of) {
  return {.rank_of = rank_of,
          .caps = caps_by_lifetime(problem, rank_of, 1, 2, 1),
          .whole = std::vector(rank_of.size(),
                               problem.limits.split_backward ? 0 : problem.limits.microbatches)};
}

ListPolicy random_policy(const Problem& problem, const StageRanks& rank_of, Random& random) {
  ListPolicy policy = plain_policy(problem, rank_of);
  const double fill = random.between(0.6, 1.4);
  const double depth = random.between(1, 3);
  policy.caps = caps_by_lifetime(problem, rank_of, fill, depth, random.between(0.5, 2));
  policy.lead = random.between(0, 1.5);
  policy.forward_bias = random.between(-2, 2);
  policy.patience = random.between(0, 1);
  if (problem.limits.split_backward && random.below(2) == 0) {
    const double drained = random.between(0, 2);
    for (int stage = 0; stage < problem.stages(); ++stage) {
      if (!gains_when_whole(problem.costs.stages[stage])) continue;
      const auto split = static_cast<int>(drained * (policy.caps.front() + 1 - policy.caps[stage]));
      policy.whole[stage] = problem.limits.microbatches - split;
    }
  }
  return policy;
}

ListPolicy mutate_policy(const Problem& problem, ListPolicy policy, Random& random) {
  const SearchLimits& limits = problem.limits;
  const int stage = random.below(problem.stages());
  switch (random.below(problem.has_choice_of_placement() ? 12 : 8)) {
    case 0: policy.lead = std::max(policy.lead + random.between(-0.4, 0.4), 0.0); break;
    case 1: policy.forward_bias += random.between(-2, 2); break;
    case 2: policy.patience = random.between(0, 1); break;
    case 3: {
      const double factor = random.between(0.85, 1.15);
      for (double& cap : policy.caps) cap *= factor;
      break;
    }
    case 4:
    case 5: {
      const int last = stage + random.below(problem.stages() - stage);
      const double change = random.between(-1, 1);
      for (int other = stage; other <= last; ++other) policy.caps[other] += change;
      break;
    }
    case 6:
      if (limits.split_backward && gains_when_whole(problem.costs.stages[stage])) {
        policy.whole[stage] =
            limits.microbatches - random.below(1 + random.below(2 * limits.microbatches));
        break;
      }
      [[fallthrough]];
    case 7: policy.caps[stage] += random.below(2) == 0 ? 1 : -1; break;
    default: swap_stages(policy.rank_of, random);
  }
  for (double& cap : policy.caps) cap = std::clamp<double>(cap, 1, limits.microbatches);
  return policy;
}

}  // namespace ppl
