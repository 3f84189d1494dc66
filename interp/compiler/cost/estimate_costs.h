#pragma once

#include <vector>

#include "interp/compiler/cost/rates.h"
#include "interp/compiler/schedule/simulate.h"

namespace ppl {

// Each stage's time, and the bytes that it holds between its jobs.
Costs estimate_costs(const Graph& graph, const Rates& rates, int stages);

// Only the times, for each of the model's pieces (see Origin::piece).
std::vector<StageCost> estimate_pieces(const Graph& graph, const Rates& rates);

// What MFU counts of one microbatch of a traced graph: its products and those of their gradients,
// with attention's masked half, and with nothing recomputed.
double count_model_flops(const Graph& graph);

}  // namespace ppl
