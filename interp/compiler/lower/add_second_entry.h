#pragma once

#include "interp/compiler/lower/assemble.h"

namespace ppl {

// Verifies another plan over the same state, and makes room for it in the first one's arenas.
void add_second_entry(Assembly& first, Assembly second);

// Gives a training plan its evaluation, from the graph that evaluation_graph() made of its own.
void add_evaluation(Assembly& training, const Graph& graph, const Graph& forward,
                    const Costs& costs, const Strategy& strategy, const Machine& machine);

}  // namespace ppl
