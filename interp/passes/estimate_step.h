#pragma once

#include "interp/passes/assemble.h"
#include "interp/passes/rates.h"

namespace ppl {

struct StepEstimate {
  double seconds = 0;
  double bubble = 0;           // The ranks' idle share of the time before the optimizer.
  double exposed_seconds = 0;  // By which the step would be shorter if communication were free.
};

// `costs` are those by which the graph was assembled.
StepEstimate estimate_step(const Graph& graph, const Assembly& assembly, const Costs& costs,
                           const Rates& rates);

}  // namespace ppl
