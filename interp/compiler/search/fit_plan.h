#pragma once

#include "interp/compiler/compile.h"
#include "interp/compiler/search/request.h"

namespace ppl {

// Chooses the cut and the recompute rules together. Returns the best plan, with its `fitted` rules.
// For a report with a fixed schedule, no rules of list_plain_rules() give a faster one.
Compiled fit_plan(const Graph& graph, const Request& request, const CompileOptions& options);

}  // namespace ppl
