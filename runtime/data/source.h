#pragma once

// What a program says about its data. Nothing here opens a file.

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/data/glob.h"
#include "runtime/tokenizer/tokenizer.h"

namespace ppl {

// A part of a document, which is tokenized on its own.
struct Piece {
  std::string text;
  bool counts = true;  // In the loss.
};

// Makes a document of a line of JSON. Only the thread that opens the source calls these.
struct Format {
  // `place` is the line's, for errors.
  std::function<std::vector<Piece>(const nlohmann::ordered_json& line, const std::string& place)>
      apply;
  // All that `apply` depends on besides the line, or nothing if that can't be known.
  std::function<std::optional<std::string>()> identity;
};

// Each file is a document, or with `jsonl` each line.
struct TextSource {
  std::vector<Glob> globs;
  std::optional<TokenizerFiles> tokenizer;  // Without one, each byte is a token.
  bool jsonl = false;
  std::optional<Format> format;
};

// Files that another tool has tokenized.
struct TokenFiles {
  std::vector<Glob> globs;
  std::optional<int32_t> end;  // The token that ends a document, whatever the files say.
  std::optional<int> bits;     // Of a token, in a file with no header.
};

// Uniform over the vocabulary.
struct RandomSource {};

// One source of a blend.
struct Ingredient {
  std::variant<TextSource, TokenFiles, RandomSource> kind;
  double weight = 1;  // Above 0. The samples are shared out in proportion to the weights.
  double from = 0;    // The part that is taken, in shares of its tokens.
  double to = 1;

  std::span<const Glob> globs() const {
    if (const auto* text = std::get_if<TextSource>(&kind)) return text->globs;
    if (const auto* tokens = std::get_if<TokenFiles>(&kind)) return tokens->globs;
    return {};
  }
};

struct DataSource {
  std::vector<Ingredient> ingredients;  // At least one.
};

}  // namespace ppl
