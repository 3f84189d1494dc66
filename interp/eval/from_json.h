#pragma once

#include <nlohmann/json_fwd.hpp>

#include "interp/eval/object.h"

namespace ppl {

// Throws a Diagnostic at `span` for a value past the language's limits.
Object from_json(const nlohmann::ordered_json& json, const Span& span);

}  // namespace ppl
