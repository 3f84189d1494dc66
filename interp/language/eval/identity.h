#pragma once

#include <optional>
#include <string>

#include "interp/language/eval/evaluator.h"

namespace ppl {

// A text that is equal for two functions only if they give equal results: their source, and that of
// all that they refer to. Nothing, if the function may read a setting or a file.
std::optional<std::string> identity_of(const Object& function, const Evaluator& evaluator);

}  // namespace ppl
