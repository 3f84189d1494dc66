#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "interp/compiler/schedule/simulate.h"

namespace ppl {

// How far one rank may defer its W jobs.
struct Allowance {
  // Waiting W jobs run before the stages' held bytes would pass this. At 0, each follows its I.
  int64_t bytes = std::numeric_limits<int64_t>::max();
  bool split = true;  // If not, the rank's backward jobs stay whole.
};

// An order whose backward jobs may be split into I and W.
struct SplitOrder {
  Order order;
  double makespan = 0;
  std::vector<int64_t> peak_bytes;  // That each rank's stages hold.
};

// Keeps the order of the forward and input jobs, and puts the W jobs where they shorten the step. A
// B stays whole where that is faster. Of the orders that are nearly as fast as the best that it
// finds, it takes the one that holds least. The result is never slower than running each W right
// after its I.
SplitOrder schedule_weight_jobs(const Pipeline& pipeline, const Costs& costs,
                                std::vector<Allowance> allowances);

// Of the pipeline as it is listed, or if `split`, close to that order's when memory is plenty. It
// is quick enough to ask in a search.
double estimate_makespan(const Pipeline& pipeline, const Costs& costs, bool split);

}  // namespace ppl
