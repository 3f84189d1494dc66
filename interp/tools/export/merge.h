#pragma once

#include "interp/tools/export/exported_weights.h"

namespace ppl {

// What a module's `merged_update()` returns: the module computes what it would without its two
// factors, if `scale * left * right`, or the transpose of that, were added to the weight `into`.
struct LowRankUpdate {
  const Param* into = nullptr;
  const Param* left = nullptr;
  const Param* right = nullptr;
  float scale = 1;
  bool transposed = false;
};

struct MergedWeight {
  const Param* param = nullptr;
  std::vector<std::string> paths;
  std::vector<LowRankUpdate> updates;

  // It holds the factors, and one row of the weight.
  FloatReader open(const ExportedWeights& values) const;
};

// The model's weights without the factors of updates. A tied weight becomes several where its
// modules update it differently. Throws a Diagnostic at `span`.
std::vector<MergedWeight> merge_updates(Evaluator& evaluator, const Naming& naming,
                                        const Span& span);

}  // namespace ppl
