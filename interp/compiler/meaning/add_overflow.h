#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// A route's nodes compute its first round. This adds three `overflow` nodes for the further ones:
// one each for the experts' results, the tokens' gradients and the weights' gradients. Each starts
// from the tokens again and keeps nothing, so it takes no memory that depends on the data.
//
// Such a node's `round` is a graph that reads input i as variable i. It either adds to
// accumulators, or completes its first inputs in place, and has those as its outputs. So the passes
// that follow treat it as any other node, until `open_loops`. Views must have been folded.
Graph add_overflow(Graph graph);

}  // namespace ppl
