#include "interp/pictures/escape.h"

#include <fmt/core.h>

#include "interp/syntax/unicode.h"

namespace ppl {
namespace {

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const auto [code, bytes, valid] = unicode::decode(text);
    if (!valid || code == 0xFFFE || code == 0xFFFF) {  // XML has no way to write those two.
      out += "\uFFFD";
    } else if (unicode::is_control(code)) {
      out += fmt::format("\\u{{{:x}}}", static_cast<uint32_t>(code));
    } else {
      out += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return out;
}

template <typename Spell>
std::string escaped(std::string_view text, std::string_view special, Spell spell) {
  std::string out;
  for (const char c : printable(text)) {
    if (special.find(c) == std::string_view::npos) {
      out += c;
    } else {
      out += spell(int{c});
    }
  }
  return out;
}

}  // namespace

std::string xml_text(std::string_view text) {
  return escaped(text, "<>&\"'", [](int code) { return fmt::format("&#{};", code); });
}

std::string json_string(std::string_view text) {
  const auto spell = [](int code) { return fmt::format("\\u{:04x}", code); };
  return '"' + escaped(text, "<>&\"\\", spell) + '"';
}

}  // namespace ppl
