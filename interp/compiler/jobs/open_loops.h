#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Replaces each `overflow` node by the nodes of its round, which then have a `loop`. They must stay
// together, and what they complete in place is ordered only by the list. So no pass may move a node
// after this one.
Graph open_loops(Graph graph);

}  // namespace ppl
