#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "interp/tools/export/weight_files.h"

namespace ppl {

inline constexpr const char* config_name = "config.json";
inline constexpr const char* adapter_config_name = "adapter_config.json";

// Writes the weights, and the texts by name. It replaces only what an export of the same `run`
// wrote, and only if that is as it was written. Otherwise it throws a Diagnostic, and changes
// nothing.
void write_export(const std::filesystem::path& folder, const std::string& run,
                  const WeightFiles& weights, const std::map<std::string, std::string>& texts);

}  // namespace ppl
