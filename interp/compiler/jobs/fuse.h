#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Gives the work of neighbouring nodes to one kernel. A fusion either rounds as its parts would, or
// is made alike in every plan, so none changes a bit between two plans of one program.
Graph fuse(Graph graph);

}  // namespace ppl
