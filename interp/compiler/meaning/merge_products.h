#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Where products multiply one input by a weight each, as those of q, k and v do, this makes one
// matrix of the weights, one product of the input's gradients, and one of the weights'. The weights
// stay variables of their own, which lie one after another, and so do their accumulators.
//
// The forward products stay apart, so that rules can name each. They become ranges of one product,
// whose bits they have whether or not `fuse` merges them.
//
// It needs a differentiated graph without views.
Graph merge_products(Graph graph);

}  // namespace ppl
