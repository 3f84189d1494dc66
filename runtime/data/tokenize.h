#pragma once

#include <functional>

#include "runtime/data/document.h"
#include "runtime/data/rows.h"
#include "runtime/data/shard.h"

namespace ppl {

// A document, or a stretch of a long one.
struct Tokenized {
  size_t file = 0;
  RowNumber number;
  std::vector<Token> tokens;
  Markup markup = Markup::none;
  std::set<int32_t> stops;  // The tokens at which it teaches a model to stop.
};

// Hands `take` all of the files' tokens, in order, on the calling thread. It uses all the cores,
// and memory that doesn't grow with the files. Throws RunError, or what the format throws.
void tokenize(const TextSource& source, const Tokenizer& tokenizer,
              const std::vector<std::filesystem::path>& files,
              const std::function<void(const Tokenized&)>& take);

}  // namespace ppl
