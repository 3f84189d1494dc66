#pragma once

#include <string>
#include <string_view>

namespace ppl::tokenizer {

struct Character {
  char32_t code;
  size_t bytes;  // 0 if the text doesn't start with a character of UTF-8.
};

Character first_character(std::string_view text);
std::string encode_character(char32_t code);

// Where the text stops being UTF-8, or its size.
size_t valid_prefix(std::string_view text);

// Of valid UTF-8, in bytes. Space is Unicode's White_Space.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

constexpr bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace ppl::tokenizer
