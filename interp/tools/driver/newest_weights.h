#pragma once

// What evaluation and generation share: a model's newest weights, only to be read.

#include <memory>

#include "interp/tools/driver/checkpoints.h"
#include "interp/tools/driver/prepare.h"
#include "interp/tools/driver/team.h"
#include "runtime/execute/trainer.h"

namespace ppl {

// As find_resumption(), and it refuses the checkpoint of another model. All processes call both of
// these at once, and fail alike.
Resumption find_newest_weights(Evaluator& evaluator, const Settings& settings, Team& team);

// Takes the plan's memory, reads the checkpoint or else the starting weights, and links the ranks.
std::unique_ptr<Trainer> load_ranks(const Prepared& prepared, const Resumption& newest, Team& team);

}  // namespace ppl
