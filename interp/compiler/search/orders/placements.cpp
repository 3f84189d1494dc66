#include "interp/compiler/search/orders/placements.h"

#include <utility>

namespace ppl {

int64_t missing_bytes(const Problem& problem, const StageRanks& rank_of) {
  std::vector<int64_t> room = problem.room_bytes(rank_of);
  for (int stage = 0; stage < problem.stages(); ++stage) {
    room[rank_of[stage]] -= problem.costs.stages[stage].forward_bytes;
  }
  int64_t missing = 0;
  for (const int64_t bytes : room) missing += std::max<int64_t>(-bytes, 0);
  return missing;
}

double busiest_rank_seconds(const Problem& problem, const StageRanks& rank_of) {
  std::vector<double> seconds(problem.limits.ranks, -1);
  double reached = 0;
  for (int stage = 0; stage < problem.stages(); ++stage) {
    reached += problem.hop_seconds(rank_of, stage);
    double& total = seconds[rank_of[stage]];
    if (total < 0) total = reached;
    total += problem.limits.microbatches * problem.work_seconds(stage);
    reached += problem.costs.stages[stage].forward_seconds;
  }
  return std::ranges::max(seconds);
}

bool are_alike(const Problem& problem, const StageRanks& first, const StageRanks& second) {
  const std::vector<int64_t>& memory = problem.limits.memory_bytes;
  std::vector<int> renamed(memory.size(), -1);
  for (size_t stage = 0; stage < first.size(); ++stage) {
    int& rank = renamed[first[stage]];
    if (rank < 0) rank = second[stage];
    if (rank != second[stage] || memory[rank] != memory[first[stage]]) return false;
  }
  return true;
}

std::vector<StageRanks> regular_placements(int ranks, int chunks) {
  std::vector<StageRanks> placements;
  // The model passes over the ranks several times, and leaves a few stages on each as it goes.
  const auto add = [&](int passes, auto descends) {
    StageRanks rank_of;
    for (int pass = 0; pass < passes; ++pass) {
      const int merged = (chunks + pass) / passes;
      for (int i = 0; i < ranks; ++i) {
        rank_of.insert(rank_of.end(), merged, descends(pass) ? ranks - 1 - i : i);
      }
    }
    if (std::ranges::count(placements, rank_of) == 0) placements.push_back(std::move(rank_of));
  };
  for (int passes = chunks; passes > 0; passes = passes > 4 ? passes / 2 : passes - 1) {
    add(passes, [](int pass) { return pass % 2 == 1; });
    add(passes, [](int) { return false; });
    add(passes, [&](int pass) { return 2 * pass >= passes; });
    add(passes, [](int pass) { return pass > 0; });
  }
  return placements;
}

void swap_stages(StageRanks& rank_of, Random& random) {
  const int stages = static_cast<int>(rank_of.size());
  const int first = random.below(stages);
  const int distance = 1 + random.below(random.below(2) == 0 ? 2 : stages);
  std::swap(rank_of[first], rank_of[(first + distance) % stages]);
}

StageRanks fit_placement(const Problem& problem, StageRanks rank_of, Random& random) {
  int64_t least = missing_bytes(problem, rank_of);
  for (int swaps = std::min(100 * problem.stages(), 5000); least > 0 && swaps > 0; --swaps) {
    StageRanks swapped = rank_of;
    swap_stages(swapped, random);
    if (random.below(4) == 0) swap_stages(swapped, random);
    if (const int64_t missing = missing_bytes(problem, swapped); missing < least) {
      least = missing;
      rank_of = std::move(swapped);
    }
  }
  return rank_of;
}

}  // namespace ppl
