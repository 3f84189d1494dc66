#pragma once

#include "runtime/plan/machine.h"
#include "runtime/processes/processes.h"

namespace ppl {

// One machine for all the processes, so that they compile the same plan: it has rank 0's rates, and
// gives each rank as much as the poorest can have. `own` is from find_machine().
// If the processes can't work together, all throw the same RunError.
Machine share_machine(Processes& processes, const Machine& own);

}  // namespace ppl
