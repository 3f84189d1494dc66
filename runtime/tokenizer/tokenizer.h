#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ppl {

// What a program says about a tokenizer.
struct TokenizerFiles {
  std::filesystem::path path;      // A tokenizer.json, or the folder that holds it.
  std::optional<std::string> end;  // The token that ends a document, if not the folder's own.

  std::filesystem::path json() const;
  // Those that exist, of all the files that a Tokenizer may read.
  std::vector<std::filesystem::path> all() const;
};

// A tokenizer.json of Hugging Face: byte-level BPE, or BPE with byte fallback. It gives the ids
// that their library gives. Any thread may use it, and every failure is a RunError.
class Tokenizer {
 public:
  struct Token {
    int32_t id = 0;
    std::string text;
  };

  // Refuses by name each feature that it lacks.
  explicit Tokenizer(const TokenizerFiles& files);

  // Appends the tokens of valid UTF-8, and none around them.
  void encode(std::string_view text, std::vector<int32_t>& ids) const;

  // What goes around a document: the post-processor's tokens, and the end token.
  const std::vector<int32_t>& opening() const { return opening_; }
  const std::vector<int32_t>& closing() const { return closing_; }

  const Token& end_token() const { return end_; }
  int32_t largest_id() const;

 private:
  struct Stages;

  std::shared_ptr<const Stages> stages_;
  std::vector<int32_t> opening_;
  std::vector<int32_t> closing_;
  Token end_;
};

}  // namespace ppl
