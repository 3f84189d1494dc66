#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tokenizer/masked_text.h"

namespace ppl::tokenizer {

// Tokens that are cut out of a text whole, such as <|im_end|>.
class AddedTokens {
 public:
  struct Token {
    int32_t id;
    bool takes_space_before;
    bool takes_space_after;
  };

  // A text between added tokens, which may be empty, and the token after it unless it is the last.
  struct Stretch {
    MaskedText text;
    std::optional<MaskedId> token;
  };

  void add(const std::string& content, Token token);

  // Of the tokens that start first, the longest wins.
  std::vector<Stretch> cut(const MaskedText& whole) const;

 private:
  using Tokens = std::map<std::string, Token, std::less<>>;

  const Tokens::value_type* longest_at(std::string_view text) const;

  Tokens tokens_;
  std::bitset<256> first_bytes_;
};

}  // namespace ppl::tokenizer
