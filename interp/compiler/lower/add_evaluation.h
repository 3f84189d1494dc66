#pragma once

#include "interp/compiler/lower/assemble.h"

namespace ppl {

// Gives the plan of a training step its `evaluation`, which is verified, and room for that. The
// graph is the one that was assembled.
void add_evaluation(Assembly& training, const Graph& graph, const Strategy& strategy,
                    const Machine& machine);

}  // namespace ppl
