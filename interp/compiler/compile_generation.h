#pragma once

#include "interp/compiler/compile.h"

namespace ppl {

// A plan whose step gives the logits of one token of one sample.
struct GenerationPlan {
  Assembly assembly;
  // If the plan takes turns, a step sees only that token, and its second entry, if it has one,
  // fills the caches for so many. Otherwise each step computes the whole sample.
  int64_t prefill_tokens = 0;
};

// `traced` has frozen weights, and the logits as its one mean. `known_tokens` is how many are to be
// prefilled. Of the strategy, this reads the batch, the threads and the spans.
GenerationPlan compile_generation(const Graph& traced, int64_t known_tokens, Strategy strategy,
                                  const CompileOptions& options);

}  // namespace ppl
