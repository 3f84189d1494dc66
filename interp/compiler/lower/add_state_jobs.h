#pragma once

#include <map>
#include <vector>

#include "interp/compiler/lower/split_runs.h"

namespace ppl {

// What a rank runs of a graph that runs once.
struct StateJobs {
  // Each goes with the rank's first stage that uses its variables.
  std::vector<Bucket> buckets;
  std::map<JobKind, std::vector<NodeId>> others;
};

std::vector<StateJobs> share_out_nodes(const Graph& graph, const PlacedState& state);

// What the jobs that run once in a step need and do.
struct StepEnd {
  std::vector<Footprint> footprints;  // Of the bodies that were added.
  int64_t end = 0;                    // Of their temporaries.
  std::vector<NodeId> nodes;          // Of the update graph, that run after the last scheduled job.
  std::vector<int64_t> message_bytes;  // Of tied weights' gradients.
};

// Adds a body to the plan for each bucket, and returns the instructions that start and await them.
std::vector<Insertion> lower_buckets(RankPlan& plan, StepEnd& ending, const Graph& update,
                                     const RankState& state, const std::vector<Bucket>& buckets);

// Appends the rest: the ranks finish their sums, swap the gradients of tied weights, agree on the
// norm, and update.
void end_step(RankPlan& plan, StepEnd& ending, int rank, const ModelState& model,
              const PlacedState& state, const StateJobs& jobs);

}  // namespace ppl
