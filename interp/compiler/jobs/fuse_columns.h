#pragma once

// Fusions that put several results side by side, as the columns of one tensor. Each takes along the
// RoPE of its first results, as one kernel that copies the others. None changes a bit, and each
// leaves alone a node that it doesn't suit.

#include "interp/compiler/graph/rewriter.h"

namespace ppl {

// If one kernel makes all the parts of this concat, it writes them where they belong.
void concat_in_place(Rewriter& nodes, NodeId id);

// If this is the first range of a product, and the others are in its job and are held as long, they
// become that product.
void join_ranges(Rewriter& nodes, NodeId id);

}  // namespace ppl
