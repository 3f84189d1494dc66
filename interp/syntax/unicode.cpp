#include "interp/syntax/unicode.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <initializer_list>
#include <utility>

namespace ppl::unicode {
namespace {

// The least code point that needs 1, 2, 3 and 4 bytes.
constexpr std::array<char32_t, 4> least_code{0, 0x80, 0x800, 0x10000};

bool within(char32_t code, std::initializer_list<std::pair<char32_t, char32_t>> ranges) {
  return std::any_of(ranges.begin(), ranges.end(), [code](const auto& range) {
    return range.first <= code && code <= range.second;
  });
}

}  // namespace

Character decode(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1, true};

  const Character invalid{lead, 1, false};
  const size_t bytes = std::countl_one(lead);
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return invalid;
  char32_t code = lead & (0x7FU >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if (!is_continuation(byte)) return invalid;
    code = code << 6 | (byte & 0x3F);
  }
  return code >= least_code[bytes - 1] && is_scalar(code) ? Character{code, bytes, true} : invalid;
}

std::string encode(char32_t code) {
  const size_t bytes =
      std::upper_bound(least_code.begin(), least_code.end(), code) - least_code.begin();
  std::string text(bytes, '\0');
  for (size_t i = bytes - 1; i > 0; --i, code >>= 6) {
    text[i] = static_cast<char>(0x80 | (code & 0x3F));
  }
  text[0] = static_cast<char>(bytes == 1 ? code : 0xFF00U >> bytes | code);
  return text;
}

bool is_control(char32_t code) {
  return within(code, {{0x00, 0x1F},
                       {0x7F, 0x9F},
                       {0x200B, 0x200F},
                       {0x2028, 0x202E},
                       {0x2060, 0x206F},
                       {0xFEFF, 0xFEFF}});
}

size_t width_of(char32_t code) {
  const bool combining = within(code, {{0x0300, 0x036F},
                                       {0x1AB0, 0x1AFF},
                                       {0x1DC0, 0x1DFF},
                                       {0x20D0, 0x20FF},
                                       {0x3099, 0x309A},
                                       {0xFE00, 0xFE0F},
                                       {0xFE20, 0xFE2F}});
  if (combining) return 0;
  const bool wide = within(code, {{0x1100, 0x115F},
                                  {0x2E80, 0xA4CF},
                                  {0xAC00, 0xD7A3},
                                  {0xF900, 0xFAFF},
                                  {0xFE30, 0xFE6F},
                                  {0xFF01, 0xFF60},
                                  {0xFFE0, 0xFFE6},
                                  {0x1F300, 0x1F64F},
                                  {0x1F680, 0x1F6FF},
                                  {0x1F900, 0x1FAFF},
                                  {0x20000, 0x3FFFD}});
  return wide ? 2 : 1;
}

size_t width_of(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const Character character = decode(text);
    width += width_of(character.code);
    text.remove_prefix(character.bytes);
  }
  return width;
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, bytes, valid] = decode(text);
    if (!valid) {
      shown += replacement_character;
    } else if (is_control(code)) {
      shown += fmt::format("\\u{{{:x}}}", uint32_t{code});
    } else {
      shown += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return shown;
}

}  // namespace ppl::unicode
