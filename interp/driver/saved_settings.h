#pragma once

// A program's settings as text, which a checkpoint keeps so that a later run can say what changed.

#include <map>
#include <string>
#include <vector>

#include "interp/eval/settings.h"
#include "runtime/checkpoint/manifest.h"

namespace ppl {

class Script;

using SavedSettings = std::map<std::string, std::string>;

// Without what only a run knows: its device, its data and its rates.
SavedSettings describe_settings(const Program& program, const Settings& settings);

// The `--set`s that replace a `let`.
SavedSettings describe_overridden_names(const Script& script);

// "mesh.pp: 4 -> 2", for each that differs.
std::vector<std::string> describe_changes(const SavedSettings& before, const SavedSettings& now);

// How the weights differ from the checkpoint's, by name or by shape. Empty if they don't.
std::string compare_weights(const std::map<std::string, Shape>& weights, const Manifest& manifest);

// Models with equal weights may still differ, as in their heads. This compares the sizes that a
// model can't be built without: the integers that its parameters with no default were given.
std::string compare_sizes(const Instance& model, const Manifest& manifest);

}  // namespace ppl
