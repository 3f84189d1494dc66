#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Declares the weights and the accumulators, and appends the backward pass, which adds to those.
// Frozen weights get none. Where an accumulator is sharded, each microbatch's gradient is summed
// over the replicas on its way there.
//
// It runs before the stages are cut, so the order in which gradients add up can't depend on them.
Graph differentiate(Graph graph);

}  // namespace ppl
