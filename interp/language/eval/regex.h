#pragma once

#include <string_view>

namespace ppl {

// Whether the pattern matches the whole text, as Python's `re.fullmatch` asks. Throws RunError.
bool matches_regex(std::string_view pattern, std::string_view text);

}  // namespace ppl
