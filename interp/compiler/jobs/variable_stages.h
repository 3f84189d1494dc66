#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"

namespace ppl {

// For each variable, the stages that use it or one that it owns, in order. A weight that nothing
// uses is on the first.
std::vector<std::vector<int32_t>> find_variable_stages(const Graph& microbatch);

}  // namespace ppl
