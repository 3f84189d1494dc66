#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Divides each stage's backward nodes into the `input` part, which earlier stages wait for, and
// the `weight` part, which nobody waits for. A whole backward job runs both.
//
// Cheap nodes join the input part if putting them off would only hold more memory: reductions,
// such as a norm's weight gradient, and replays whose inputs are replayed there.
Graph split_backward(Graph graph);

// For each variable, whether some node adds to it in W.
std::vector<bool> find_late_sums(const Graph& graph);

// Each part takes the microbatches in order, but W may lag behind I. So a sum over microbatches
// that any use or variant adds to in W is added to there by all of them.
Graph split_variants_alike(Graph graph);

}  // namespace ppl
