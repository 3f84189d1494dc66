#pragma once

// A stage's last layer can be computed again before its gradient arrives, in what would be a
// bubble. That work is a job of its own, R. It comes right before its I or B, and so holds no more
// memory.

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Moves the replays of each stage's last layer to the start of its backward pass.
Graph hoist_replays(Graph graph);

// R ends before the first node of which this is true.
bool reads_later_stage(const Graph& graph, const Node& node);

}  // namespace ppl
