#pragma once

#include <vector>

#include "interp/compiler/cost/rates.h"
#include "interp/compiler/schedule/simulate.h"

namespace ppl {

// Each stage's time, and the bytes that it holds between its jobs.
Costs estimate_costs(const Graph& graph, const Rates& rates, int stages);

// Only the times, for each sublayer or for each layer. The first and the last are those of what
// precedes and follows the layers.
std::vector<StageCost> estimate_sublayers(const Graph& graph, const Rates& rates);
std::vector<StageCost> estimate_layers(const Graph& graph, const Rates& rates);

// What MFU counts of one microbatch of a traced graph: its products and those of their gradients,
// with attention's masked half, and with nothing recomputed.
double count_model_flops(const Graph& graph);

}  // namespace ppl
