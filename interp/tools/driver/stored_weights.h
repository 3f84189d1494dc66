#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "interp/compiler/graph/graph.h"
#include "interp/language/eval/naming.h"
#include "runtime/checkpoint/safetensors.h"

namespace ppl {

// A module that `pretrained` made: the model itself, or a part of it.
struct StoredModel {
  struct Entry {
    std::string path;                // In the whole model.
    std::vector<std::string> names;  // Within the module. Several if it is tied.
    Shape shape;
  };

  std::filesystem::path folder;
  Span span;
  std::vector<Entry> weights;
  std::vector<std::string> ignored;  // The globs of the module's `ignored_tensors`.
};

// Finds those modules, and takes the initializers off their weights. It opens no file.
std::vector<StoredModel> claim_stored_weights(const Naming& naming, Graph& graph);

// Pairs weights with the files' tensors, by path. Throws a Diagnostic if a file is damaged, or a
// tensor is missing, unused or of another shape.
StoredTensors find_stored_weights(const std::vector<StoredModel>& models);

}  // namespace ppl
