#pragma once

#include <string>

#include "support/source.h"

namespace ppl {

// The program in the standard style. Its author's line breaks stay; spaces, indentation and empty
// lines follow from the syntax. The result has the same tokens, nested alike, and the same
// comments. Throws a Diagnostic for a syntax error.
std::string format_program(const SourcePtr& source);

}  // namespace ppl
