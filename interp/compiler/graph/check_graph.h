#pragma once

#include <string_view>

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Throws an InternalError, which names the pass and the node, unless the graph keeps the invariants
// that the passes rely on. They hold after every pass: a graph that has not been cut is all on
// stage 0, and one that has not been split has no W part.
void check_graph(const Graph& graph, std::string_view after_pass);

}  // namespace ppl
