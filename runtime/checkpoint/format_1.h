#pragma once

#include <nlohmann/json_fwd.hpp>

namespace ppl {

// Rewrites a manifest of format 1 as one of format 2 that describes the same files. What is
// malformed stays so, for the reader to name.
void upgrade_format_1(nlohmann::ordered_json& manifest);

}  // namespace ppl
