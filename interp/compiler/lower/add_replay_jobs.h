#pragma once

#include "runtime/plan/plan.h"

namespace ppl {

// Puts an R job (see early_replays.h) before each job whose body starts with replays, and before
// the waits for its inputs.
void add_replay_jobs(RankPlan& plan);

}  // namespace ppl
