#pragma once

#include "interp/graph/graph.h"

namespace ppl {

// Makes two pieces of each layer of a traced graph, so that a stage may end between them. Throws a
// Diagnostic at `span` if a layer has no middle.
Graph halve_layers(Graph graph, const Span& span);

}  // namespace ppl
