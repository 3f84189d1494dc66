#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"

namespace ppl {

// For each variable, the stages or the sublayers that use it or one that it owns, in order. A
// weight that nothing uses is in the first.
using VariableUsers = std::vector<std::vector<int32_t>>;

VariableUsers find_variable_stages(const Graph& microbatch);
VariableUsers find_variable_sublayers(const Graph& microbatch);

}  // namespace ppl
