#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "interp/tools/import/arguments.h"

namespace ppl::paddle {

struct Imported {
  std::string program;
  std::vector<Diagnostic> warnings;   // Each is a comment in the program too.
  std::optional<Diagnostic> failure;  // Why the program doesn't plan.
};

// An error for each feature that the arguments need and ppl lacks, and for each unknown name.
std::vector<Diagnostic> refusals(const Arguments& arguments);

// The program that trains as PaddleNLP would on this many ranks. The arguments must have no
// refusals. If the model's config.json is at hand, in `model` or where the arguments say, the
// program is planned. Throws a Diagnostic for a value that is wrong, or has no counterpart.
Imported import_arguments(const Arguments& arguments, int ranks,
                          const std::optional<std::filesystem::path>& model);

}  // namespace ppl::paddle
