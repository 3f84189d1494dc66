#pragma once

#include "interp/compiler/graph/graph.h"
#include "interp/compiler/strategy.h"

namespace ppl {

// How many of `count` things each stage gets. The leftover ones go to the earliest stages.
std::vector<int> share_evenly(int count, int stages);

// Shares whole layers evenly.
StageSizes even_stages(int layers, int stages);

// The strategy's own sizes, or else even ones. Throws a Diagnostic if they don't suit the model.
StageSizes size_stages(const Graph& graph, const Strategy& strategy);

// A stage that would end inside a layer that has no middle gets all of that layer.
StageSizes skip_missing_middles(const Graph& graph, StageSizes sizes);

bool ends_inside_a_layer(const StageSizes& sizes);

// The stage of each sublayer (see Origin::sublayer). What precedes the first layer joins the first
// stage, and what follows the last layer joins the last.
std::vector<int> stages_of_sublayers(const StageSizes& sizes);

// Gives each node its stage. Whatever one stage makes and another reads is sent later on, skip
// connections and their gradients included.
Graph cut_stages(Graph graph, const StageSizes& sizes);

}  // namespace ppl
