#pragma once

#include "interp/passes/place_state.h"

namespace ppl {

// Gives a rank's weights and constants their first values.
Body set_up_state(const Graph& graph, const RankState& state);

}  // namespace ppl
