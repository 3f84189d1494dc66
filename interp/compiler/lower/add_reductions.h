#pragma once

#include "interp/compiler/lower/place_state.h"

namespace ppl {

// Adds to a rank's scheduled jobs the collectives that run once in a step, weight by weight, and
// beside the jobs:
//  - where each replica updates a shard but reads all, a stage's weights are gathered from the
//    start of the step, and awaited by its first job;
//  - a stage's gradients are summed from the end of its last job, and awaited at the end.
void add_reductions(RankPlan& plan, int rank, const Graph& graph, const State& state);

}  // namespace ppl
