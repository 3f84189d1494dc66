#pragma once

// What `train.skip` means for a run.

#include "interp/language/eval/settings.h"
#include "runtime/checkpoint/checkpoint.h"

namespace ppl {

bool skips(const Settings& settings, int64_t step);

// Whether a step that trains is followed by an evaluation. It also makes up for the skipped steps
// before it, and for those that end the run.
bool evaluates_after(const Settings& settings, int64_t step, std::optional<int64_t> last_step);

std::string advice_to_skip(const Settings& settings, int64_t step);

// Throws a Diagnostic if the checkpoint has been trained on a step that is to be skipped.
void refuse_late_skips(const Settings& settings, const Checkpoint& resumed);

std::optional<Diagnostic> warn_of_unreached_skips(const Settings& settings,
                                                  std::optional<int64_t> last_step);

}  // namespace ppl
