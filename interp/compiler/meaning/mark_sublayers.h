#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Finds the middle of each layer of a traced graph, and moves what follows it into the layer's
// second sublayer. In a layer that has no middle, that one stays empty.
Graph mark_sublayers(Graph graph);

}  // namespace ppl
