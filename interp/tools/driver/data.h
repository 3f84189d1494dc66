#pragma once

#include <memory>
#include <optional>

#include "interp/language/eval/settings.h"
#include "interp/tools/driver/ledger.h"

namespace ppl {

// A program's sources, opened.
struct RunData {
  std::unique_ptr<Blend> training;  // Null without `data.source`.
  Ledger ledger;                    // Only a run with checkpoints has one.
  std::optional<int64_t> steps;     // `train.steps`, or as many as cover `train.epochs`.

  std::unique_ptr<Blend> validation;  // Null without `data.validation`. Never shuffled.
  int64_t validation_samples = 0;     // Each evaluation takes this many, from the first.

  std::map<std::string, std::string> tokenizer;  // As TrainedTokenizer describes it.
  std::vector<std::string> notes;                // They say which examples are cut or left out.
};

// Tokenizes what no cache holds yet, for which the program must be the evaluator's current one.
// Every failure is a Diagnostic.
RunData open_data(const Settings& settings, int64_t vocabulary);

void start_ledger(const Settings& settings, std::vector<SavedSource> saved, RunData& data);

// Makes the data go on from where a checkpoint left it, and counts `train.epochs` from there.
// Returns that progression, in samples of the program's length.
Progression resume_data(const Settings& settings, Progression saved, RunData& data);

// A hash of the samples at these indices. One that can't be read is no failure.
uint64_t fingerprint_of(const Samples& samples, int64_t seq_len,
                        const std::vector<int64_t>& indices);

// Lets a learning rate that falls until `train.steps` see the steps that `train.epochs` came to.
Program with_steps(Program program, const RunData& data);

}  // namespace ppl
