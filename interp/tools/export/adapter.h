#pragma once

#include <nlohmann/json.hpp>

#include "interp/language/eval/settings.h"
#include "interp/tools/export/exported_weights.h"
#include "interp/tools/export/weight_files.h"

namespace ppl {

struct ExportedAdapter {
  nlohmann::ordered_json config;
  std::vector<WeightFiles::Tensor> tensors;
};

// What stdlib's `exported_adapter` makes of the model: all that the pretrained folder lacks.
// The tensors read from `values`. Throws a Diagnostic.
ExportedAdapter export_adapter(Evaluator& evaluator, const Settings& settings, const Naming& naming,
                               const ExportedWeights& values);

}  // namespace ppl
