#pragma once

#include <variant>
#include <vector>

#include "interp/compiler/jobs/handoffs.h"
#include "interp/compiler/schedule/simulate.h"
#include "runtime/plan/plan.h"

namespace ppl {

// One microbatch's handoff, on its way between two ranks.
struct Message {
  Transfer::Direction direction = Transfer::Direction::send;
  int32_t peer = 0;
  int32_t handoff = no_id;
  int32_t microbatch = 0;
  double ready_at = 0;  // When the job that makes it ends, in simulated time.
};

// Waits for the Message at this index of the rank's list.
struct Finish {
  size_t message = 0;
};

using Task = std::variant<Job, Message, Finish>;

// Each rank's jobs, with the start and the finish of its messages between them.
//
// All ranks follow one global order, that of the simulated ends of jobs, so the step would finish
// even if every message held up both its ranks. A receive thereby starts before the job during
// which its bytes are due, and overlaps it.
std::vector<std::vector<Task>> add_communication(const Pipeline& pipeline, const Timeline& timeline,
                                                 const Handoffs& handoffs);

}  // namespace ppl
