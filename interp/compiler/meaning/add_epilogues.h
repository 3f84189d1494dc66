#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Moves the add of a bias, and the gradient of tanh's GELU, into the product that they follow. Its
// sums then take that step before they are rounded, as in cuBLASLt. The add stays as a copy, so
// that rules can name it, and `fuse` removes that.
//
// GELU itself stays apart. In an epilogue it would see the sums before they are rounded, so a
// replay from its stored input would have other bits.
//
// It needs a differentiated graph without views.
Graph add_epilogues(Graph graph);

}  // namespace ppl
