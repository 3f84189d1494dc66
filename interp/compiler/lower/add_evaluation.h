#pragma once

#include "interp/compiler/lower/assemble.h"

namespace ppl {

// Gives the plan of a training step its `evaluation`, which is verified, and room for that. `graph`
// is the one that was assembled, `forward` its evaluation_graph(), and the costs are of that.
void add_evaluation(Assembly& training, const Graph& graph, const Graph& forward,
                    const Costs& costs, const Strategy& strategy, const Machine& machine);

}  // namespace ppl
