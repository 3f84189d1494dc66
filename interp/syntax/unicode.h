#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace ppl::unicode {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

struct Character {
  char32_t code = 0;
  size_t bytes = 1;
  bool valid = false;  // If not, `code` is the one byte that starts no UTF-8 character.
};

// The first character of a text that is not empty.
Character decode(std::string_view text);

std::string encode(char32_t code);

// Whether UTF-8 can hold it: neither a surrogate nor past Unicode's end.
constexpr bool is_scalar(char32_t code) {
  return code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
}

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// Whether printing it would drive a terminal, reorder the line or show nothing.
bool is_control(char32_t code);

// One line of UTF-8 that can't drive a terminal: controls become `\u{1b}`, and bad bytes U+FFFD.
std::string printable(std::string_view text);

// The cells that a terminal gives it: 0, 1 or 2. Unlike wcwidth, it ignores the locale.
size_t width_of(char32_t code);
size_t width_of(std::string_view text);

}  // namespace ppl::unicode
