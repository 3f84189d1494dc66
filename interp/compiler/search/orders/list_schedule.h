#pragma once

#include <vector>

#include "interp/compiler/search/orders/problem.h"

namespace ppl {

// How ranks choose among the jobs that are ready.
struct ListPolicy {
  StageRanks rank_of;
  // For each stage, the most microbatches between its F and its I or B. Rounded down, to 1 or more.
  std::vector<double> caps;
  // For each stage, how many of its backward jobs stay whole. Those are the first, since splitting
  // gains most as the pipeline drains.
  std::vector<int> whole;

  // At 0, the oldest microbatch goes first. At 1, each stage's F jobs run ahead of its I jobs by
  // its cap, as in a steady 1F1B.
  double lead = 1;
  double forward_bias = 0;  // In microbatches, by which F jobs are preferred.
  double patience = 0;      // A rank stays idle in a gap shorter than this share of its next W.
};

// Plays the step once, with W jobs filling gaps or freeing memory. Whatever the policy, the result
// is complete and within memory, provided that each rank has room for one microbatch.
Sequence list_schedule(const Problem& problem, const ListPolicy& policy);

}  // namespace ppl
