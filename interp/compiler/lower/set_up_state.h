#pragma once

#include "interp/compiler/lower/place_state.h"

namespace ppl {

// Gives first values to those of a rank's weights that no file holds.
Body initialize_weights(const Graph& graph, const RankState& state);

// Fills in the rest of its state: the constants, and the weights' copies in the run's precision.
Body set_up_state(const Graph& graph, const RankState& state);

}  // namespace ppl
