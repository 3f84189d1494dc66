#pragma once

#include "interp/compiler/compile.h"
#include "interp/compiler/search/request.h"

namespace ppl {

// Settles what the request leaves open, and returns what compile() makes of the best choice.
Compiled choose_plan(Graph traced, Request request, const CompileOptions& options);

}  // namespace ppl
