#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ppl {

// What a program says about a tokenizer.
struct TokenizerFiles {
  std::filesystem::path path;      // A Hugging Face folder, or its tokenizer.json.
  std::optional<std::string> end;  // The token that ends a document, if not the folder's own.
  std::optional<std::filesystem::path> chat_template;  // In place of the folder's own.

  std::filesystem::path json() const;
  // Those that exist, of all the files that a Tokenizer may read.
  std::vector<std::filesystem::path> all() const;
};

// Of any kind, whether or not ppl can read it.
bool has_tokenizer(const std::filesystem::path& folder);

}  // namespace ppl
