#pragma once

#include <functional>

#include "runtime/data/shard.h"
#include "runtime/data/source.h"

namespace ppl {

// A document, or a stretch of a long one.
struct Tokenized {
  size_t file = 0;
  int64_t line = 0;  // From 1, or 0 if the file is one document.
  std::vector<Token> tokens;
};

// Hands `take` all of the files' tokens, in order, on the calling thread. It uses all the cores,
// and memory that doesn't grow with the files. Throws RunError, or what the format throws.
void tokenize(const TextSource& source, const std::vector<std::filesystem::path>& files,
              const std::function<void(const Tokenized&)>& take);

}  // namespace ppl
