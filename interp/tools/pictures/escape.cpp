#include "interp/tools/pictures/escape.h"

#include <fmt/format.h>

#include <cstring>

#include "support/text.h"

namespace ppl {
namespace {

template <typename Spell>
std::string escaped(std::string_view text, std::string_view special, Spell spell) {
  std::string out;
  for (const char c : text::printable(text)) {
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
  std::string out = escaped(text, "<>&\"'", [](int code) { return fmt::format("&#{};", code); });
  // XML has no way to write these two.
  for (const char* forbidden : {"\uFFFE", "\uFFFF"}) {
    for (size_t at = 0; (at = out.find(forbidden, at)) != std::string::npos;) {
      out.replace(at, std::strlen(forbidden), "\uFFFD");
    }
  }
  return out;
}

std::string json_text(std::string_view text) {
  const auto spell = [](int code) { return fmt::format("\\u{:04x}", code); };
  return '"' + escaped(text, "<>&\"\\", spell) + '"';
}

}  // namespace ppl
