#pragma once

#include "interp/compiler/cost/rates.h"
#include "interp/compiler/lower/assemble.h"

namespace ppl {

struct StepEstimate {
  double seconds = 0;
  double bubble = 0;           // The ranks' idle share of the time before the optimizer.
  double exposed_seconds = 0;  // By which the step would be shorter if communication were free.
  double error = 0;            // The share by which `seconds` is likely to be off.
};

// What follows the scheduled jobs, in simulated time: as if no ranks shared cores.
struct StepEnding {
  // Without `buckets`, those take no time.
  StepEnding(const Assembly& assembly, const Timeline& timeline, const Costs& costs,
             const Rates& rates, bool buckets = true);

  // Ranks that share cores all slow down alike, so their events keep their order, and each stretch
  // between two events just grows.
  double crowded(double simulated) const;
  double step_seconds() const { return events_.back().second; }

  std::vector<Interval> updates;

 private:
  std::vector<std::pair<double, double>> events_;  // Their simulated and their crowded times.
};

// `costs` are those by which the graph was assembled.
StepEstimate estimate_step(const Graph& graph, const Assembly& assembly, const Costs& costs,
                           const Rates& rates);

// The step's time if, in every route, one rank got all the rows that its experts can be sent.
double estimate_worst_step(const Graph& graph, const Assembly& assembly, const Rates& rates);

}  // namespace ppl
