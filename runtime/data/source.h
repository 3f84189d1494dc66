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

#include "runtime/tokenizer/tokenizer_files.h"
#include "support/files/glob.h"

namespace ppl {

// Makes a list of pieces of a row. Only the thread that opens the source calls these.
struct Format {
  // `place` is the row's, for errors.
  std::function<nlohmann::ordered_json(const nlohmann::ordered_json& row, const std::string& place)>
      apply;
  // All that `apply` depends on besides the row, or nothing if that can't be known.
  std::function<std::optional<std::string>()> identity;
};

// In `text` each file is a document, and in the others each row.
enum class FileKind : uint8_t { text, jsonl, parquet };

struct TextSource {
  std::vector<Glob> globs;
  FileKind files = FileKind::text;
  std::optional<TokenizerFiles> tokenizer;  // Without one, each byte is a token.
  bool names_tokenizer = false;             // If not, Settings gives it the model's.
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

  const TextSource* text() const { return std::get_if<TextSource>(&kind); }
  bool has_rows() const { return text() && text()->files != FileKind::text; }

  std::span<const Glob> globs() const {
    if (text()) return text()->globs;
    if (const auto* tokens = std::get_if<TokenFiles>(&kind)) return tokens->globs;
    return {};
  }
};

struct DataSource {
  std::vector<Ingredient> ingredients;  // At least one.
};

}  // namespace ppl
