#include "runtime/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>

namespace ppl::tokenizer {
namespace {

bool is_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace

Character first_character(std::string_view text) {
  if (!text.empty() && (text[0] & 0x80) == 0) return {static_cast<char32_t>(text[0]), 1};
  int32_t code = 0;
  const auto bytes =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return {static_cast<char32_t>(code), bytes > 0 ? static_cast<size_t>(bytes) : 0};
}

std::string encode_character(char32_t code) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.data(),
          bytes.data() + utf8proc_encode_char(static_cast<int32_t>(code), bytes.data())};
}

size_t valid_prefix(std::string_view text) {
  size_t valid = 0;
  while (const size_t bytes = first_character(text.substr(valid)).bytes) valid += bytes;
  return valid;
}

size_t leading_space(std::string_view text) {
  size_t end = 0;
  for (;;) {
    const auto [code, bytes] = first_character(text.substr(end));
    if (bytes == 0 || !is_space(code)) return end;
    end += bytes;
  }
}

size_t trailing_space(std::string_view text) {
  size_t begin = text.size();
  while (begin > 0) {
    size_t last = begin - 1;
    while (last > 0 && continues_character(text[last])) --last;
    if (!is_space(first_character(text.substr(last)).code)) break;
    begin = last;
  }
  return text.size() - begin;
}

}  // namespace ppl::tokenizer
