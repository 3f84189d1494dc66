#pragma once

// Reads the words of a REPL command. A word that is wrong is a Diagnostic.

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "support/source.h"

namespace ppl {

struct Question;

// The first word of "why 2I0" or ":why 2I0".
struct Head {
  explicit Head(std::string_view text);

  bool forced;  // By a colon.
  size_t begin;
  size_t end;
  size_t rest;  // Where what follows it begins.
  std::string_view word;
};

Span span_in(const SourcePtr& source, size_t begin, size_t end);

// All the words as one, so that neither `reduce 0` nor a file's name needs quotes.
Span join_words(const Span& span);

// A word for each parameter. They come in order, unless a parameter's name stands before one.
std::vector<Span> match_words(const Question& question, const Span& arguments);

// Nothing, if the word is not one.
std::optional<int> read_integer(std::string_view word);

// Nothing, if there is no word.
std::optional<int> read_count(const Span& word, std::string_view what, int most);

std::filesystem::path read_path(const Span& arguments);

}  // namespace ppl
