#pragma once

// The nodes of a route that work on its rows. Each has those along its first axis, and treats each
// row by itself. So no result depends on which rows share a rank, a microbatch or a round, and the
// compiler may give them any number of rows.

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Gives those nodes, which follow `dispatch` and end in `result`, the route's id. Throws a
// Diagnostic for an op that mixes rows, or that reads anything else that belongs to a sample.
void mark_rows(Graph& graph, const Route& route, NodeId dispatch, const Value& result,
               const Span& span);

// Gives each route the rows of the tokens that the graph has now, and its room.
void size_rows(Graph& graph);

}  // namespace ppl
