#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"
#include "support/diagnostic.h"

namespace ppl {

// Turns a forward pass on whole tensors into that of one rank of a tensor-parallel group, with its
// collectives. Each weight is split as its rule says, or in fewer ways where that keeps heads
// whole.
//
// Any layout gives the right result. One that wastes the group gets a warning, at `span` if it has
// no better place.
Graph propagate_layouts(Graph graph, const Span& span, std::vector<Diagnostic>& warnings);

}  // namespace ppl
