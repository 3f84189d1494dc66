#pragma once

#include <optional>
#include <vector>

#include "interp/compiler/compile.h"
#include "interp/compiler/schedule/score.h"
#include "interp/compiler/search/request.h"

namespace ppl {

Outcome outcome_of(const Compiled& plan);

// Plans pairs of a cut and recompute rules, each in the best order that the request allows, and
// keeps the best plan. Of equals, the earlier stays.
class Candidates {
 public:
  Candidates(const Graph& graph, const Request& request, const CompileOptions& options)
      : graph_(graph), request_(request), options_(options) {}

  Score consider(const StageSizes& sizes, const std::vector<EachRule>& rules);
  Score consider(Compiled compiled);

  // Spends less on searching for the order, and keeps no plan. `memory_bytes` is for each rank.
  Score score_hastily(const StageSizes& sizes, const std::vector<EachRule>& rules,
                      int64_t memory_bytes) const;

  // Once there is one. Under `fit`, it has its rules as `fitted`.
  Compiled& best() { return best_.value(); }

 private:
  Compiled plan(const StageSizes& sizes, const std::vector<EachRule>& rules,
                const Request& request) const;

  const Graph& graph_;
  const Request& request_;
  const CompileOptions& options_;
  std::optional<Compiled> best_;
};

// The plan of the first cut between whole layers that suits the rules and fits, unless a finer cut
// beats it. If none fits, the one that takes least memory.
Compiled choose_cut(const Graph& graph, const Request& request, const CompileOptions& options);

}  // namespace ppl
