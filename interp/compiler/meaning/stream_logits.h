#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Where large logits go from a product straight into the loss, moves both into the backward pass.
// There a block of tokens gets its logits, its losses and the product's two gradients before the
// next block starts, so the logits never exist whole, and nothing is computed twice.
//
// It needs a graph without views. The weight's gradient is rounded block by block, so the blocks
// follow from shapes alone.
Graph stream_logits(Graph graph);

}  // namespace ppl
