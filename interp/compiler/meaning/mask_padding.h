#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// The rows past a rank's last hold zeros, of which the experts may make anything, NaN included. A
// grouped product leaves them out of its matrices' gradient, and this does so for the weights that
// all rows share. The routes must still have their nominal rooms.
void mask_padding(Graph& graph);

}  // namespace ppl
