#pragma once

// What tells a checkpoint's model and run from any other. Resuming, `ppl check` and `ppl export`
// all go by it.

#include <map>
#include <string>

#include "interp/language/eval/evaluator.h"
#include "interp/tools/driver/saved_settings.h"
#include "runtime/checkpoint/checkpoint.h"

namespace ppl {

using Identity = std::map<std::string, std::string>;

// For the checkpoints of a run that has these settings, and that starts afresh or from `earlier`.
// A run that resumes is still the same run, and a branch is another.
Identity identify(Evaluator& evaluator, const Settings& settings, const SavedSettings& described,
                  const Manifest* earlier, bool branches);

// A hash of the weights that `pretrained` reads, if they are there.
std::optional<std::string> identify_starting_weights(const Settings& settings);

// Equal for all the checkpoints of one run.
std::string run_of(const Manifest& manifest);

// Throws a Diagnostic at `span` unless the weights have the checkpoint's names and shapes.
void require_same_weights(const Settings& settings, const Checkpoint& checkpoint, const Span& span,
                          const std::string& help);

// Of a model that has those weights: throws unless it computes the same function with them, and
// they started as the same pretrained ones. The program must be the evaluator's current one.
void require_same_model(Evaluator& evaluator, const Settings& settings,
                        const Checkpoint& checkpoint, const Span& span, const std::string& help);

}  // namespace ppl
