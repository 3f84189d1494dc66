#pragma once

#include "interp/compiler/graph/model_state.h"

namespace ppl {

// Adds to a differentiated graph's variables all that the rest of the step needs: master weights,
// the optimizers' state, the constants, and what the host gives and takes. Returns what each is
// for, with three graphs that are still empty.
ModelState declare_state(Graph& microbatch);

}  // namespace ppl
