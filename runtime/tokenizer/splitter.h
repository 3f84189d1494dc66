#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/tokenizer/field.h"
#include "runtime/tokenizer/masked_text.h"

namespace ppl::tokenizer {

// What the model merges within. It is never empty.
struct Word {
  MaskedText text;
  bool first = false;  // It starts the whole text.
};

// The `pre_tokenizer` of a tokenizer.json.
class Splitter {
 public:
  using Step = std::function<void(Word word, std::vector<Word>& out)>;

  explicit Splitter(const Field& stage);

  std::vector<Word> operator()(Word whole) const;

  // The bytes that a token of the vocabulary stands for.
  std::string unspell(std::string_view token) const;

 private:
  std::vector<Step> steps_;
  bool spells_bytes_ = false;
};

}  // namespace ppl::tokenizer
