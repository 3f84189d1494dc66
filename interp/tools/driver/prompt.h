#pragma once

#include <set>
#include <string>
#include <vector>

#include "interp/tools/driver/checkpoints.h"
#include "runtime/tokenizer/tokenizer.h"

namespace ppl {

// A text to continue, in the tokens and the chat template that the weights were trained with.
// Every failure is a Diagnostic.
struct TokenizedPrompt {
  TokenizedPrompt(const Settings& settings, const Resumption& newest, const std::string& text,
                  bool is_chat);

  Tokenizer tokenizer;
  std::vector<int32_t> tokens;
  std::set<int32_t> stops;
  std::string stop_text;  // Bytes have no tokens that stop, so their chats end with this.
};

// The most tokens that the model takes in one sample, if it or its config.json says.
std::optional<int64_t> longest_sample(const Settings& settings);

}  // namespace ppl
