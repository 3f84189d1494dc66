#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Joins nodes that launch a kernel::Map, and that have one shape, sublayer and job, into nodes that
// launch one. Each value is rounded as its own node would have stored it, so no bit changes. A
// value that another node reads, or that none reads, is an output. Scalar constants become
// instructions.
//
// It needs a graph without views, in which only the flow of data orders the nodes. It takes linear
// time.
Graph fuse_elementwise(Graph graph);

// Whether x is all of its source's output, in order. Only then can its reader join the source.
bool views_every_element(const Value& x, const Node& source);

}  // namespace ppl
