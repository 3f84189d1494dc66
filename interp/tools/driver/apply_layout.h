#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"
#include "interp/language/eval/naming.h"

namespace ppl {

// Gives each of the graph's weights the split of the last rule that matches it: a module's rules
// follow those of the modules in it, and the program's come last.
// Throws a Diagnostic for a rule that can't hold, whatever `tp` is, or that this `tp` is too large
// for.
void apply_layout(const std::vector<SplitRule>& rules, const Naming& naming, const Span& span,
                  Graph& graph);

}  // namespace ppl
