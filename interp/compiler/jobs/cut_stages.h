#pragma once

#include "interp/compiler/graph/graph.h"
#include "interp/compiler/strategy.h"

namespace ppl {

// The stage of each of the model's pieces (see Origin::piece). What precedes the first layer joins
// the first stage, and what follows the last layer joins the last.
std::vector<int> stages_of_pieces(const LayerCounts& counts);

// Gives each node its stage. Whatever one stage makes and another reads is sent later on, skip
// connections and their gradients included.
Graph cut_stages(Graph graph, const LayerCounts& counts);

}  // namespace ppl
