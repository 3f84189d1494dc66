#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Moves to the host each result of an `offloaded` node that its stage holds for the backward pass.
// The copy out starts where the result's sublayer ends. The copy back starts where the backward
// pass enters the offloaded layer before the one that needs it, or else where its job starts.
Graph offload(Graph graph);

// A tensor takes the device's memory until its copy out is awaited. That is done at the job's end,
// or before a copy that starts a whole layer later, so the layers between hide it.
inline bool must_end_before(const Node& copy, const Node& later) {
  return copy.copies_to_host() && later.copies_to_host() &&
         later.origin.sublayer > copy.origin.sublayer + 1;
}

}  // namespace ppl
