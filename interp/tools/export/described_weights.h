#pragma once

#include <nlohmann/json_fwd.hpp>

#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/naming.h"

namespace ppl {

// transformers builds a model from config.json, drops the weights that it has no place for, and
// draws those that it misses. So this throws a Diagnostic unless the model has just the weights
// that `config` describes, as far as stdlib or the model's own folders can tell which those are.
void require_described_weights(Evaluator& evaluator, const Naming& model,
                               const nlohmann::ordered_json& config, const Span& span);

}  // namespace ppl
