#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// A collective starts where it stands, and is awaited by its first reader. This puts work between
// the two, and changes no value:
//  - weight gradients wait for the next collective of an input gradient, and run beside it;
//  - sharded weights are gathered one layer ahead, and sharded gradients are added one layer late.
Graph overlap_collectives(Graph graph);

}  // namespace ppl
