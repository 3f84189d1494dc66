#pragma once

#include "interp/language/eval/script.h"

namespace ppl {

// Throws a Diagnostic at the first expectation that fails, with the values that made it false.
void run_test(Script& script, const Script::Test& test);

}  // namespace ppl
