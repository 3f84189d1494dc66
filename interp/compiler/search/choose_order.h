#pragma once

#include "interp/compiler/cost/rates.h"
#include "interp/compiler/lower/assemble.h"
#include "interp/compiler/search/request.h"

namespace ppl {

// Settles the order of the jobs, and assembles it. Without `split_backward` that is the schedule's
// own order. With it, backward jobs are split as far as that gains time, fits, and is worth its
// memory. Under `auto` it goes on from there, and searches for the order and for each stage's rank.
// The result is as good as the schedule's own order, in the sense of Outcome.
Assembly choose_order(const Graph& graph, const Costs& costs, const Request& request,
                      const Rates& rates, const Machine& machine);

}  // namespace ppl
