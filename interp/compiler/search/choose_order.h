#pragma once

#include "interp/compiler/cost/rates.h"
#include "interp/compiler/lower/assemble.h"
#include "interp/compiler/search/request.h"

namespace ppl {

// Settles the order of the jobs, and assembles it. Without `split_backward` that is the schedule's
// own order. With it, W jobs are put off only as far as the ranks' memory allows, and a rank that
// has no room to split at all keeps its backward jobs whole.
// Under `auto` it searches for the order and for each stage's rank, and does no worse than that.
// If nothing fits, the result is the split plan that takes least memory.
Assembly choose_order(const Graph& graph, const Costs& costs, const Request& request,
                      const Rates& rates, const Machine& machine);

}  // namespace ppl
