#include "support/text.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <stdexcept>

namespace ppl::text {
namespace {

bool is_ascii(char byte) { return (byte & 0x80) == 0; }

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code));
}

bool separates_lines(utf8proc_category_t category) {
  return category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

bool is_space(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         separates_lines(category);
}

std::string spell_controls(std::string_view bytes, std::u32string_view spared) {
  std::string shown;
  while (!bytes.empty()) {
    const Character character = decode(bytes);
    if (!character.valid) {
      shown += replacement_character;
    } else if (is_control(character.code) &&
               spared.find(character.code) == std::u32string_view::npos) {
      shown += fmt::format("\\u{{{:x}}}", uint32_t{character.code});
    } else {
      shown += bytes.substr(0, character.bytes);
    }
    bytes.remove_prefix(character.bytes);
  }
  return shown;
}

}  // namespace

Character decode(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (is_ascii(text.front())) return {lead, 1, true};
  int32_t code = 0;
  const auto bytes = utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  if (bytes <= 0) return {lead, 1, false};
  return {static_cast<char32_t>(code), static_cast<size_t>(bytes), true};
}

std::string encode(char32_t code) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.data(),
          bytes.data() + utf8proc_encode_char(static_cast<int32_t>(code), bytes.data())};
}

bool is_scalar(char32_t code) { return utf8proc_codepoint_valid(static_cast<int32_t>(code)); }

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_character);
}

size_t valid_prefix(std::string_view bytes) {
  size_t end = 0;
  while (end < bytes.size()) {
    const Character character = decode(bytes.substr(end));
    if (!character.valid) break;
    end += character.bytes;
  }
  return end;
}

std::optional<Flaw> find_flaw(std::string_view bytes) {
  const size_t offset = valid_prefix(bytes.substr(0, bytes.find('\0')));
  if (offset == bytes.size()) return std::nullopt;
  const auto byte = static_cast<unsigned char>(bytes[offset]);
  return Flaw{offset,
              fmt::format("not UTF-8 text: it has {}",
                          byte == 0 ? "a NUL byte" : fmt::format("the byte 0x{:02X}", byte))};
}

bool is_control(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         separates_lines(category);
}

std::string printable(std::string_view bytes) { return spell_controls(bytes, U""); }

std::string printable_lines(std::string_view bytes) { return spell_controls(bytes, U"\n\t"); }

size_t width_of(char32_t code) {
  return code < 0x80 ? 1 : utf8proc_charwidth(static_cast<int32_t>(code));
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

size_t leading_space(std::string_view text) {
  size_t end = 0;
  while (end < text.size()) {
    const Character character = decode(text.substr(end));
    if (!is_space(character.code)) break;
    end += character.bytes;
  }
  return end;
}

size_t trailing_space(std::string_view text) {
  size_t begin = text.size();
  while (begin > 0) {
    size_t last = begin - 1;
    while (last > 0 && continues_character(text[last])) --last;
    if (!is_space(decode(text.substr(last)).code)) break;
    begin = last;
  }
  return text.size() - begin;
}

std::string normalize(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, is_ascii)) return std::string(text);
  const bool composes = form == NormalForm::nfc || form == NormalForm::nfkc;
  const bool compatible = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const int options = UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (compatible ? UTF8PROC_COMPAT : 0);
  uint8_t* bytes = nullptr;
  const auto size = utf8proc_map(bytes_of(text), std::ssize(text), &bytes,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  if (size < 0) throw std::invalid_argument(utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

}  // namespace ppl::text
