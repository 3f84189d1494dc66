#pragma once

// All that ppl knows of UTF-8 and Unicode. It reads no other encoding, and guesses at none.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace ppl::text {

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
bool is_scalar(char32_t code);

constexpr bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

size_t count_characters(std::string_view text);

// Where the bytes stop being UTF-8, or their size. A NUL is UTF-8.
size_t valid_prefix(std::string_view bytes);

// The first byte that no text holds: one that isn't UTF-8, or a NUL. UTF-16 without its mark can be
// valid UTF-8, but has a NUL in every space and line end.
struct Flaw {
  static constexpr std::string_view advice =
      "save it as UTF-8, as `iconv -f UTF-16 -t UTF-8` does with a file in UTF-16";

  size_t offset = 0;
  std::string cause;  // "not UTF-8 text: it has the byte 0xE9"
};

std::optional<Flaw> find_flaw(std::string_view bytes);

// Whether printing it would drive a terminal, reorder the line or show nothing.
bool is_control(char32_t code);

// One line of UTF-8 that can't drive a terminal: controls become `\u{1b}`, and bad bytes U+FFFD.
std::string printable(std::string_view bytes);
// The same, but line feeds and tabs stay.
std::string printable_lines(std::string_view bytes);

// The cells that a terminal gives it: 0, 1 or 2, and 1 for all of ASCII. Unlike wcwidth, it ignores
// the locale.
size_t width_of(char32_t code);
size_t width_of(std::string_view text);

// Of valid UTF-8, in bytes. Space is Unicode's White_Space.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

enum class NormalForm : char { nfc, nfd, nfkc, nfkd };

// Of valid UTF-8.
std::string normalize(std::string_view text, NormalForm form);

}  // namespace ppl::text
