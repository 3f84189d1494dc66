#pragma once

#include "interp/compiler/jobs/match_rules.h"

namespace ppl {

// Activation recomputation: the backward pass computes again what the marks don't keep. A forward
// node is cloned just before the first gradient that needs it, and only if one does.
Graph replay(Graph graph, const std::vector<Mark>& marks);

}  // namespace ppl
