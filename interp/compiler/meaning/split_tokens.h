#pragma once

#include <optional>
#include <vector>

#include "interp/compiler/graph/graph.h"
#include "support/diagnostic.h"

namespace ppl {

// Context parallelism: rebuilds a traced graph as one rank of `cp` runs it, on its own tokens.
// An op that needs the others' gathers them, as attention does its keys and values. Throws a
// Diagnostic at `span` if there are more ranks than tokens.
Graph split_tokens(Graph graph, const Span& span, std::vector<Diagnostic>& warnings);

// The same split, over turns that one rank takes in order. Attention finds the keys and values of
// the earlier turns in a cache. There is no such graph if any other op needs another turn's tokens.
std::optional<Graph> split_into_turns(Graph graph, int32_t turns);

}  // namespace ppl
