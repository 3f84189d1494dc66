#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "interp/language/eval/script.h"
#include "support/diagnostic.h"

namespace ppl {

struct ExportOptions {
  std::filesystem::path folder;
  std::optional<std::filesystem::path> checkpoint;  // In place of the newest.
  DType precision = DType::f32;
  int64_t shard_bytes = 5'000'000'000;             // A larger weight has a file to itself.
  std::optional<std::filesystem::path> tokenizer;  // In place of the data's.
  bool adapter = false;     // A PEFT folder, in place of the model with its adapters merged.
  bool same_model = false;  // The user's word that the model computes what the checkpoint's did.
};

struct Exported {
  std::filesystem::path checkpoint;
  int64_t step = 0;
  std::vector<std::string> files;
  std::vector<Diagnostic> warnings;
};

// Writes the program's newest checkpoint as a Hugging Face folder. It makes no plan, and holds no
// whole weight. It replaces an earlier export of that run, and no other file. Throws a Diagnostic
// or a RunError.
Exported export_model(Script& script, const ExportOptions& options);

}  // namespace ppl
