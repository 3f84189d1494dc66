#pragma once

#include "interp/compiler/lower/add_communication.h"
#include "interp/compiler/lower/interleave.h"

namespace ppl {

// What a rank's slots hold in the course of a step.
struct Occupancy {
  struct DuringJob {
    int32_t body = 0;
    int64_t before_bytes = 0;
    int64_t most_bytes = 0;
  };

  std::vector<DuringJob> jobs;
  int32_t peak_job = 0;                // Into that list.
  std::map<int32_t, int32_t> at_peak;  // For how many microbatches each handoff is held then.
};

struct PlacedStep {
  std::vector<Instruction> instructions;
  int32_t events = 0;
  int64_t end = 0;       // Of the slots, which follow the temporaries.
  int64_t host_end = 0;  // Of those on the host, which follow the state there.
  Occupancy occupancy;
};

// Gives each handoff of each microbatch an address, from its write or the start of its receive to
// its last read or the finish of its send.
//
// Slots are pooled by size, tensor by tensor. A transformer has few sizes, so what a job frees
// serves the next job, or the rest of the same one, and nothing fragments as microbatches go by.
PlacedStep place_slots(const std::vector<Task>& tasks, const Pairs& pairs, int rank,
                       const Bodies& bodies, const Handoffs& handoffs,
                       const std::vector<int>& rank_of_stage, const RankState& state);

}  // namespace ppl
