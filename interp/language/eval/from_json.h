#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "interp/language/eval/object.h"

namespace ppl {

// Throws a Diagnostic at `span` for a value past the language's limits.
Object from_json(const nlohmann::ordered_json& json, const Span& span);

// Absent if it holds anything but records, lists, strings, numbers, flags and `none`.
std::optional<nlohmann::ordered_json> as_json(const Object& object);

}  // namespace ppl
