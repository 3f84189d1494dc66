#pragma once

#include "support/diagnostic.h"

namespace ppl {

// The exception that is being handled, in words for the user.
Diagnostic current_diagnostic();

}  // namespace ppl
