#pragma once

// The one tokenizer of a program's data, and what a checkpoint records of it.

#include <map>
#include <optional>
#include <string>

#include "interp/language/eval/settings.h"
#include "runtime/data/blend.h"
#include "runtime/tokenizer/tokenizer_files.h"

namespace ppl {

// The first tokenizer of `data.source`, or else of `data.validation`.
std::optional<TokenizerFiles> tokenizer_files(const Settings& settings);

// Whether any of `data.source` is text.
bool reads_text(const Settings& settings);

// Throws a Diagnostic if one id would mean different tokens in two sources of text.
void require_one_vocabulary(const Settings& settings);

// What a run was trained with, for an export to pass on. Its parts are text, so that a checkpoint
// can keep them among its settings.
struct TrainedTokenizer {
  using Entries = std::map<std::string, std::string>;

  // Of the program's sources, opened. Either may be null. Throws RunError.
  static Entries describe(const Settings& settings, const Blend* training, const Blend* validation);

  explicit TrainedTokenizer(const Entries& saved);

  // Throws a Diagnostic if only one of the run and the program reads its text as bytes.
  void require_same_kind(const Settings& settings) const;

  // The data's tokenizer that has the template which was trained, if any has. Throws a Diagnostic
  // if the program's tokenizer or template is no longer the run's.
  std::optional<TokenizerFiles> find_in(const Settings& settings) const;

  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  bool plain_chatml = false;
  std::set<int32_t> stops;
};

}  // namespace ppl
