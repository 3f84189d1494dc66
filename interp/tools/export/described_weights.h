#pragma once

#include <nlohmann/json_fwd.hpp>

#include "interp/tools/export/merge.h"

namespace ppl {

// transformers builds a model from config.json, drops the weights that it has no place for, and
// draws those that it misses. So this throws a Diagnostic unless `weights` are just those that
// `config` describes, as far as stdlib or the model's own folders can tell which those are.
// If the head has come apart from the embedding, it unties them in `config`.
void require_described_weights(Evaluator& evaluator, const Naming& model,
                               const std::vector<MergedWeight>& weights,
                               nlohmann::ordered_json& config, const Span& span);

}  // namespace ppl
