#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "interp/compiler/graph/graph.h"
#include "interp/language/eval/naming.h"
#include "runtime/checkpoint/safetensors.h"

namespace ppl {

// A source of weights, such as the folder of a `pretrained` model, and those that start from it.
struct StoredModel {
  std::shared_ptr<const WeightSource> source;
  std::map<std::string, size_t> entries;  // By path in the whole model.
};

std::vector<StoredModel> list_stored_models(const Naming& naming);

// The same, and it takes the initializers off those weights. It opens no file.
std::vector<StoredModel> claim_stored_weights(const Naming& naming, Graph& graph);

// All that its files hold. Throws RunError.
StoredTensors list_tensors(const WeightSource& source);

// Pairs weights with the files' tensors, by path. Throws a Diagnostic if a file is damaged, or a
// tensor is missing, unused or of another shape.
StoredTensors find_stored_weights(const std::vector<StoredModel>& models);

}  // namespace ppl
