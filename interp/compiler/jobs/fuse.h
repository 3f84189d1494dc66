#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Merges nodes into the kernels that feed them, and then element-wise nodes with each other. A
// fusion either rounds as its parts would, or is made alike in every plan, so none changes a bit
// between two plans of one program.
Graph fuse(Graph graph);

}  // namespace ppl
