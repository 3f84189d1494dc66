#pragma once

#include <cstdint>
#include <string>

#include "support/source.h"

namespace ppl::syntax {

// The values of the grammar's Integer, Float, Size and String tokens. Each throws a Diagnostic for
// a token that has none.
int64_t integer_value(const Span& token);
double float_value(const Span& token);
int64_t size_value(const Span& token);  // Rounded to the nearest byte.
std::string string_value(const Span& token);

bool is_unit(std::string_view word);

// The token in backticks, and cut short if it would swamp a message.
std::string quote(std::string_view token);

}  // namespace ppl::syntax
