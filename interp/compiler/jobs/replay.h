#pragma once

#include "interp/compiler/jobs/match_rules.h"

namespace ppl {

// Makes the backward pass compute again what the marks say is not kept. A forward node is cloned
// just before the first gradient that needs it, and only if one does.
Graph replay(Graph graph, const std::vector<Mark>& marks);

}  // namespace ppl
