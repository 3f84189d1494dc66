#pragma once

#include "interp/compiler/graph/graph.h"
#include "interp/compiler/strategy.h"

namespace ppl {

// Leftover layers go to the earliest stages.
LayerCounts even_layers(int layers, int stages);

// The strategy's own counts, or else even ones. Throws a Diagnostic if they don't suit the model.
LayerCounts count_layers(const Graph& graph, const Strategy& strategy);

// The stage of each of the model's pieces (see Origin::piece). What precedes the first layer joins
// the first stage, and what follows the last layer joins the last.
std::vector<int> stages_of_pieces(const LayerCounts& counts);

// Gives each node its stage. Whatever one stage makes and another reads is sent later on, skip
// connections and their gradients included.
Graph cut_stages(Graph graph, const LayerCounts& counts);

}  // namespace ppl
