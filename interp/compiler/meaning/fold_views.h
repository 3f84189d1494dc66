#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Points every input straight at the memory behind its views, and drops the nodes that no
// variable then depends on, the views among them.
//
// A kernel therefore sees the same strides whether its input was made beside it, sent or replayed.
Graph fold_views(Graph graph);

}  // namespace ppl
