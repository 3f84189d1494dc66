#pragma once

#include <vector>

#include "interp/compiler/lower/add_state_jobs.h"
#include "interp/compiler/lower/place_slots.h"
#include "interp/compiler/schedule/simulate.h"
#include "interp/compiler/strategy.h"
#include "runtime/plan/machine.h"

namespace ppl {

struct RankUsage {
  Memory memory;
  Job peak_job;
  std::vector<Footprint> footprints;  // Of the bodies of its scheduled jobs.
  int64_t slots_start = 0;
  Occupancy occupancy;
  std::vector<Bucket> buckets;  // In the order of their starts.
  StepEnd ending;
};

// A plan, with what reports and the verifier need to know about it.
struct Assembly {
  Plan plan;
  std::shared_ptr<const ModelState> state;
  Pipeline pipeline;
  Timeline timeline;
  std::vector<Handoff> handoffs;
  std::vector<RankUsage> ranks;
  std::optional<double> lower_bound_seconds;  // Of the makespan, if the order was searched for.

  int64_t count_pairs() const;  // Of jobs, on all the pipeline's ranks.
  int fullest_rank() const;
  int64_t peak_bytes() const { return ranks[fullest_rank()].memory.peak(); }
  int64_t host_bytes() const;  // The most of any rank.
  bool fits(int64_t memory_bytes) const { return peak_bytes() <= memory_bytes; }
};

// Turns one order of a graph's jobs into a plan: bodies, messages, addresses and the optimizer.
Assembly assemble(const Graph& graph, Pipeline pipeline, const Costs& costs,
                  const Strategy& strategy, const Machine& machine);

// The same, around a state that has been placed. The messages are ordered by `times`, if given.
Assembly assemble(const Graph& graph, const PlacedState& state, Pipeline pipeline,
                  const Costs& costs, const Timeline* times, const Strategy& strategy,
                  const Machine& machine);

}  // namespace ppl
