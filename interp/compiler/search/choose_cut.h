#pragma once

#include <vector>

#include "interp/compiler/compile.h"
#include "interp/compiler/search/request.h"
#include "interp/compiler/search/score.h"

namespace ppl {

// The cuts to try under these rules, best first.
std::vector<LayerCounts> list_cuts(const Graph& graph, const std::vector<EachRule>& rules,
                                   const Request& request, const CompileOptions& options);

// A candidate: the jobs of a graph that has been cut, in the best order that the request allows.
Compiled plan_rules(Graph cut, const std::vector<EachRule>& rules, const Request& request,
                    const CompileOptions& options);

inline Score score_of(const Compiled& candidate) {
  return Score::of(candidate.step.seconds, candidate.assembly.peak_bytes(), candidate.memory_bytes);
}

// The candidate of the first cut that suits the rules and fits, or with halves the fastest. If none
// fits, the one that takes least memory.
Compiled choose_cut(const Graph& graph, const Request& request, const CompileOptions& options);

}  // namespace ppl
