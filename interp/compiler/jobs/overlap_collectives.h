#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// A collective starts where it stands, and is awaited by its first reader. This has weight
// gradients wait for the next collective of an input gradient, and run beside it.
Graph overlap_collectives(Graph graph);

}  // namespace ppl
