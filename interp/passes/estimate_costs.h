#pragma once

#include <vector>

#include "interp/graph/graph.h"
#include "interp/passes/strategy.h"
#include "interp/schedule/simulate.h"
#include "runtime/machine.h"

namespace ppl {

// What one rank gets of a machine.
struct Rates {
  Rates(const Machine& machine, const Strategy& strategy, DType precision);

  double seconds(double flops, double bytes) const {
    return launch_seconds + flops / flops_per_s + bytes / bytes_per_s;
  }

  double flops_per_s;
  double bytes_per_s;
  double launch_seconds;
  double message_seconds;
};

// Each stage's time, and the bytes that it holds between its jobs.
Costs estimate_costs(const Graph& graph, const Rates& rates, int stages);

// Only the times, for each of the model's pieces (see Origin::piece).
std::vector<StageCost> estimate_pieces(const Graph& graph, const Rates& rates);

}  // namespace ppl
