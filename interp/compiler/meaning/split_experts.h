#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"
#include "support/diagnostic.h"

namespace ppl {

// Gives each route its rows and its room, and rebuilds the forward pass as one `ep` rank runs it,
// with its own experts. It follows the split of the tokens. `span` is where the program sets `ep`.
Graph split_experts(Graph graph, const Span& span, std::vector<Diagnostic>& warnings);

}  // namespace ppl
