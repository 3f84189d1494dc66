#pragma once

#include "interp/compiler/compile.h"

namespace ppl {

// Settles what the strategy leaves open: the cut of the layers, and under `fit` the recompute
// rules. Returns what plan_jobs() makes of the best choice, with its `layers` and its `fitted`
// rules.
Compiled choose_plan(const Graph& graph, const Strategy& strategy, const Rates& rates,
                     const Machine& machine);

}  // namespace ppl
