#pragma once

#include "interp/compiler/graph/graph.h"
#include "interp/compiler/layer_counts.h"

namespace ppl {

// Makes two pieces of each layer of a traced graph, so that a stage may end between them. In a
// layer that has no middle, the second is empty.
Graph halve_layers(Graph graph);

// Moves each cut that lies inside such a layer to its end. If the program has `given` the counts,
// such a cut is a Diagnostic there instead.
LayerCounts keep_whole(const Graph& graph, LayerCounts counts, const Span* given = nullptr);

}  // namespace ppl
