#pragma once

#include <vector>

#include "interp/compiler/lower/lower_jobs.h"
#include "interp/compiler/schedule/pair_jobs.h"

namespace ppl {

// A point in a rank's step: before an action of one of its scheduled jobs.
struct StepPoint {
  static constexpr int32_t gap = -1;  // As an action: right after the sends of the job before.

  int32_t job = 0;  // Into the rank's order. The gap before its end is the step's end.
  int32_t action = gap;

  auto operator<=>(const StepPoint&) const = default;
};

// One collective over the replicas that runs once in a step: a G or an S job.
struct Bucket {
  Job job;
  NodeId node = no_id;  // In the update's graph.

  // spread_buckets() fills in the rest.
  StepPoint started;
  StepPoint awaited;
  Interval time;
};

// For each action of a body, and for its end, the share of its time that has passed by then.
std::vector<double> progress_of(const Footprint& footprint, const Costs& costs);

// Simulates the step, and meanwhile says where each rank starts and awaits its buckets, which it
// sorts by their starts. Weights are awaited by the first action that reads them, and gradients
// leave after the last that adds to them.
//
// A call that is queued behind another would hold up all the rank's later ones. So a bucket starts
// only once its link will be free in time for the next of those. If there are `turns`,
// they say which jobs run as pairs, and no bucket starts or is awaited inside one.
Timeline spread_buckets(const Graph& graph, const Pipeline& pipeline,
                        const std::vector<Turn>& turns, const Costs& costs,
                        const Handoffs& handoffs, const std::vector<Bodies>& bodies,
                        std::vector<std::vector<Bucket>>& buckets);

}  // namespace ppl
