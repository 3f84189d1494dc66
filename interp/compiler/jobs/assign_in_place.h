#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Has a node write its result straight into the variable that it is then assigned to, unless that
// one's old value is still needed. After fusion, an element-wise optimizer is thereby one pass over
// memory, with no temporary. It needs a graph without views.
Graph assign_in_place(Graph graph);

}  // namespace ppl
