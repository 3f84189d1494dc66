#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// An evaluation is a training step in which no weight is trained. Its graph has what the means need
// of the one that trains, all in the forward jobs and without dropout. It has the same variables
// and stages, and so runs in the same arenas.
Graph evaluation_graph(Graph training);

// Of such a graph, only what fills the caches.
Graph prefill_graph(Graph forward);

}  // namespace ppl
