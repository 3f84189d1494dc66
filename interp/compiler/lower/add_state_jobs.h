#pragma once

#include <map>
#include <utility>
#include <vector>

#include "interp/compiler/lower/lower_jobs.h"

namespace ppl {

// The nodes that a rank runs of a graph that runs once, by the kind of job and its stage. A job
// that runs beside others goes with the rank's first stage that uses its variable; the rest have
// stage 0.
using StateJobs = std::map<std::pair<JobKind, int32_t>, std::vector<NodeId>>;

std::vector<StateJobs> share_out_nodes(const Graph& graph, const PlacedState& state);

// What the jobs that end a step need and do.
struct StepEnd {
  std::vector<Footprint> footprints;  // Of the bodies that were added.
  int64_t end = 0;                    // Of their temporaries.
  std::vector<NodeId> nodes;          // Of the update graph, that run after the last scheduled job.
  std::vector<int64_t> message_bytes;  // Of tied weights' gradients.
};

// Adds a rank's jobs of the update graph to its scheduled ones:
//  - a stage's weights are gathered from the start of the step, and awaited by its first job;
//  - its gradients are summed from the end of its last job, and awaited at the end;
//  - there the ranks swap the gradients of tied weights, agree on the norm, and update.
StepEnd add_state_jobs(RankPlan& plan, int rank, const Graph& graph, const PlacedState& state,
                       const StateJobs& jobs);

}  // namespace ppl
