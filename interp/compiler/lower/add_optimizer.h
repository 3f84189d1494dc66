#pragma once

#include "interp/compiler/lower/place_state.h"
#include "runtime/plan/plan.h"

namespace ppl {

// Ends a rank's step: the ranks swap the gradients of tied weights, agree on the gradient norm,
// and clip and update. Every sum is in an order that depends on the model alone.
void add_optimizer(RankPlan& plan, int rank, const Graph& graph, const State& state,
                   const kernel::AdamW& optimizer);

}  // namespace ppl
