#pragma once

#include <vector>

#include "interp/compiler/layer_counts.h"
#include "interp/compiler/schedule/simulate.h"

namespace ppl {

// The counts with the shortest step, of those that it tries, and then slower ones to fall back on.
// The last are even.
// `pieces` has the seconds of what precedes the layers, of each layer, and of what follows them.
// `effort` counts the jobs simulated and the pieces added up.
std::vector<LayerCounts> balance_layers(const std::vector<StageCost>& pieces,
                                        const Pipeline& pipeline, bool split_backward,
                                        int64_t effort);

// The same for halves of layers. It starts from the best cut of whole ones.
std::vector<LayerCounts> balance_halves(const std::vector<StageCost>& pieces,
                                        const Pipeline& pipeline, bool split_backward,
                                        int64_t effort);

}  // namespace ppl
