#pragma once

#include <string>
#include <vector>

#include "interp/compiler/cost/estimate_costs.h"
#include "interp/compiler/jobs/match_rules.h"

namespace ppl {

// What one recompute rule changes for the mean microbatch, over all stages, given the rules above
// it.
struct RuleEffect {
  std::string rule;               // As it was written.
  std::vector<std::string> kept;  // The ops that a `keep` rule matched.
  Span span;
  bool is_keep = false;
  int64_t held_bytes = 0;  // From the forward to the backward pass.
  double seconds = 0;
};

// Applies the rules one more at a time, `each` and `keep` alike, and measures the difference.
// Without rates, it only lists them.
std::vector<RuleEffect> price_rules(Graph graph, const Variants& variants,
                                    const std::vector<EachRule>& rules, int stages,
                                    const Rates* rates);

}  // namespace ppl
