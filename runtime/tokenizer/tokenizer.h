#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>

#include "runtime/tokenizer/masked_text.h"
#include "runtime/tokenizer/tokenizer_files.h"

namespace ppl {

// A tokenizer of Hugging Face: byte-level BPE, or BPE with byte fallback. It gives the ids that
// transformers gives. Any thread may use it, and every failure is a RunError.
class Tokenizer {
 public:
  using Names = std::map<std::string, std::string>;

  // Without files, each byte is a token. Refuses by name each feature that it lacks.
  explicit Tokenizer(const std::optional<TokenizerFiles>& files);

  bool is_bytes() const { return stages_ == nullptr; }
  const std::string& name() const { return name_; }  // For errors: "the tokenizer `gpt2`".

  // Appends the tokens of valid UTF-8, and none around them.
  void encode(const MaskedText& text, std::vector<MaskedId>& ids) const;

  // The bytes that a token stands for, and the token as the files spell it. Empty if there is none.
  std::string decode(int32_t id) const;
  std::string spelling_of(int32_t id) const;

  // What goes around a document: the post-processor's tokens, and the end token. Bytes have none.
  const std::vector<int32_t>& opening() const { return opening_; }
  const std::vector<int32_t>& closing() const { return closing_; }

  const std::map<std::string, int32_t>& added_tokens() const { return added_; }
  const Names& special_tokens() const { return special_tokens_; }  // By names such as `eos_token`.
  const Names& chat_templates() const { return chat_templates_; }  // By names such as `default`.
  // The end token, and the added tokens at which the folder's model stops.
  const std::set<int32_t>& stop_tokens() const { return stop_tokens_; }

  int32_t largest_id() const;
  bool has_vocabulary_of(const Tokenizer& other) const;

 private:
  struct Stages;

  int32_t find_end(const TokenizerFiles& files, const std::vector<int32_t>& stop_ids) const;

  std::shared_ptr<const Stages> stages_;
  std::string name_ = "`bytes`";
  std::vector<int32_t> opening_;
  std::vector<int32_t> closing_;
  std::map<std::string, int32_t> added_;
  Names special_tokens_;
  Names chat_templates_;
  std::set<int32_t> stop_tokens_;
};

}  // namespace ppl
