#pragma once

#include <functional>
#include <vector>

#include "interp/compiler/schedule/simulate.h"

namespace ppl {

// A rank's job, or that and its next one as a pair, whose kernels take turns. Each job then
// computes while the other's rows travel.
struct Turn {
  int rank = 0;
  int32_t job = 0;          // Into the rank's order.
  double pair_seconds = 0;  // Above 0 for a pair.
};

// By how much two neighbouring jobs of a rank are shorter as a pair.
using PairGain = std::function<double(int rank, const Job& first, const Job& second)>;

// A pair waits for both its inputs and holds back both its results, which may cost more than it
// gains. So this simulates a few ways to pair, and returns all the turns of the fastest, in a
// sequence that respects their dependencies. It returns none if no pairs shorten the step.
std::vector<Turn> pair_jobs(const Pipeline& pipeline, const Costs& costs, const PairGain& gain);

}  // namespace ppl
