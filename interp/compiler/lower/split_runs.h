#pragma once

#include <vector>

#include "interp/compiler/lower/add_communication.h"
#include "interp/compiler/lower/interleave.h"
#include "interp/compiler/lower/spread_buckets.h"

namespace ppl {

struct Insertion {
  StepPoint point;
  Instruction instruction;
};

// Puts the insertions, which are in order, into a rank's step, and splits its runs where that takes
// it. The step has an instruction for each task, and `times` has one for each job. Two things move
// into a job besides:
//  - the waits for its inputs, past its R (see early_replays.h);
//  - a receive that would be queued behind another, and so hold up the job's collectives. It is
//    posted when that other one is due.
// The runs of a pair take turns, and all else stays outside it.
std::vector<Instruction> split_runs(std::vector<Instruction> step,
                                    std::vector<Insertion> insertions,
                                    const std::vector<Task>& tasks,
                                    const std::vector<Interval>& times, const Pairs& pairs,
                                    const std::vector<Footprint>& footprints, const Costs& costs);

}  // namespace ppl
