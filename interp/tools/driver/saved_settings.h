#pragma once

// A program's settings as text, which a checkpoint keeps so that a later run can say what changed.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "interp/language/eval/settings.h"

namespace ppl {

class Script;

using SavedSettings = std::map<std::string, std::string>;

// Without what only a run knows: its device, its data and its rates.
SavedSettings describe_settings(const Program& program, const Settings& settings);

// Those of them that start with "model.".
SavedSettings describe_arguments(const Instance& model);

// The `--set`s that replace a `let`.
SavedSettings describe_overridden_names(const Script& script);

// The folder that `pretrained` read the whole model from.
std::optional<std::filesystem::path> pretrained_folder(const SavedSettings& saved);

// Whether a setting says what is trained and measured, and not just how, where or for how long.
bool bears_on_results(std::string_view key);

struct Change {
  std::string key;
  std::optional<std::string> before;
  std::optional<std::string> now;

  std::string text() const;  // "mesh.pp: 4 -> 2"
};

std::vector<Change> find_changes(const SavedSettings& before, const SavedSettings& now);

}  // namespace ppl
