#pragma once

#include <string>
#include <vector>

#include "interp/passes/assemble.h"
#include "interp/passes/price_rules.h"

namespace ppl {

struct Compiled {
  Assembly assembly;
  LayerCounts layers;
  Costs costs;
  std::vector<RuleEffect> recompute;
  std::vector<std::string> kept;  // In the model's order.

  int64_t parameters = 0;
  double step_seconds = 0;
  double bubble = 0;         // The ranks' idle share of the time before the optimizer.
  int64_t memory_bytes = 0;  // That each rank may take.
};

// From a traced forward pass to a verified plan. Throws a Diagnostic if the strategy doesn't suit
// the model; a plan that doesn't fit is still returned.
Compiled compile(Graph graph, const Strategy& strategy, const Machine& machine);

}  // namespace ppl
