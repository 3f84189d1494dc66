#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Under `zero` 2 and 3, each microbatch has collectives over the replicas. This joins them into one
// gather for each layer and one reduce-scatter for each sublayer. It runs the gather beside the
// layer before, and the reduce-scatters beside the layer after.
Graph overlap_zero(Graph graph);

}  // namespace ppl
