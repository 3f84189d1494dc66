#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Where all that is done with large logits treats each token on its own, moves that work and the
// head's product into the backward pass. There a block of tokens gets its logits, its losses and
// all their gradients before the next block starts, so the logits never exist whole, and nothing is
// computed twice. The blocks' results for each token are joined, and their sums are added up.
//
// It needs a graph without views. Weights' gradients are rounded block by block, so the blocks
// follow from shapes alone.
Graph stream_logits(Graph graph);

}  // namespace ppl
