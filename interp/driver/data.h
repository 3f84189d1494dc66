#pragma once

#include <memory>
#include <optional>

#include "interp/eval/settings.h"
#include "runtime/data/samples.h"
#include "runtime/tokenizer/tokenizer.h"

namespace ppl {

// A program's sources, opened.
struct RunData {
  std::unique_ptr<Samples> training;  // Null without `data.source`.
  std::optional<int64_t> steps;       // `train.steps`, or as many as cover `train.epochs`.

  std::unique_ptr<Samples> validation;  // Null without `data.validation`. Never shuffled.
  int64_t validation_samples = 0;       // Each evaluation takes this many, from the first.
};

// Tokenizes what no cache holds yet, for which the program must be the evaluator's current one.
// Every failure is a Diagnostic.
RunData open_data(const Settings& settings, int64_t vocabulary);

// Lets a learning rate that falls until `train.steps` see the steps that `train.epochs` came to.
Program with_steps(Program program, const RunData& data);

// The first tokenizer that `data.source` names, or else `data.validation`.
std::optional<TokenizerFiles> tokenizer_files(const Settings& settings);

}  // namespace ppl
