#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Appends the backward pass, which ends in the accumulators. Frozen weights get none. Where
// gradients are sharded, each microbatch's is summed over the replicas on its way there.
//
// It runs before the stages are cut, so the order in which gradients add up can't depend on them.
Graph differentiate(Graph graph);

}  // namespace ppl
