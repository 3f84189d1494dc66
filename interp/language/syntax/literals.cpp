#include "interp/language/syntax/literals.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "support/diagnostic.h"
#include "support/text.h"

namespace ppl::syntax {
namespace {

struct Unit {
  std::string_view name;
  int64_t bytes;
};

constexpr std::array<Unit, 9> units{{{"KiB", int64_t{1} << 10},
                                     {"MiB", int64_t{1} << 20},
                                     {"GiB", int64_t{1} << 30},
                                     {"TiB", int64_t{1} << 40},
                                     {"KB", 1'000},
                                     {"MB", 1'000'000},
                                     {"GB", 1'000'000'000},
                                     {"TB", 1'000'000'000'000},
                                     {"B", 1}}};

constexpr int64_t largest_integer = std::numeric_limits<int64_t>::max();

Span part_of(const Span& span, size_t offset, size_t bytes) {
  const auto begin = static_cast<uint32_t>(span.begin + offset);
  return {span.source, begin, std::min(span.end, static_cast<uint32_t>(begin + bytes))};
}

template <typename Number>
std::optional<Number> read_number(std::string_view text) {
  std::string digits(text);
  std::erase(digits, '_');
  Number number{};
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return result.ec == std::errc{} ? std::optional(number) : std::nullopt;
}

// The length of the number that starts a Size token.
size_t number_length(std::string_view text) {
  const auto digit_at = [&](size_t i) {
    return i < text.size() && text[i] >= '0' && text[i] <= '9';
  };
  const auto skip_digits = [&](size_t i) {
    while (digit_at(i) || (text[i] == '_' && digit_at(i + 1))) {
      if (++i == text.size()) break;
    }
    return i;
  };
  size_t length = skip_digits(0);
  if (text.substr(length).starts_with('.')) length = skip_digits(length + 1);
  if (length + 1 < text.size() && (text[length] == 'e' || text[length] == 'E')) {
    const size_t exponent = length + (text[length + 1] == '+' || text[length + 1] == '-' ? 2 : 1);
    if (digit_at(exponent)) length = skip_digits(exponent);
  }
  return length;
}

int64_t bytes_per(const Span& unit) {
  const std::string_view word = unit.text();
  std::vector<std::string> names;
  for (const auto& [name, bytes] : units) {
    if (name == word) return bytes;
    names.emplace_back(name);
  }
  if (word.starts_with('_')) throw Diagnostic(unit, "in a number, `_` must stand between digits");
  throw Diagnostic(unit, "unknown unit {}", quote(word))
      .note("the units are B, KB, MB, GB, TB, KiB, MiB, GiB and TiB")
      .suggest(word, names);
}

struct Escape {
  std::string text;
  size_t bytes;  // In the source.
};

// `rest` runs from a `\u` to the string's closing quote.
Escape read_code_point(const Span& rest) {
  const std::string_view text = rest.text();
  const size_t close = text.find_first_not_of("0123456789abcdefABCDEF", 3);
  if (!text.starts_with("\\u{") || close == 3 || close >= text.size() || text[close] != '}') {
    throw Diagnostic(part_of(rest, 0, 2), "expected hexadecimal digits in braces after `\\u`")
        .help("write it like `\\u{e9}`");
  }
  uint32_t code = 0;
  const auto result = std::from_chars(&text[3], &text[close], code, 16);
  if (result.ec != std::errc{} || !text::is_scalar(code)) {
    const Span escape = part_of(rest, 0, close + 1);
    throw Diagnostic(escape, "{} is not a Unicode character", quote(escape.text()));
  }
  return {text::encode(code), close + 1};
}

// `rest` runs from a backslash to the string's closing quote.
Escape read_escape(const Span& rest) {
  switch (rest.text()[1]) {
    case 'n': return {"\n", 2};
    case 't': return {"\t", 2};
    case 'r': return {"\r", 2};
    case '"': return {"\"", 2};
    case '\\': return {"\\", 2};
    case 'u': return read_code_point(rest);
    default:
      const Span escape = part_of(rest, 0, 1 + text::decode(rest.text().substr(1)).bytes);
      throw Diagnostic(escape, "unknown escape `{}`", escape.text())
          .note(R"(the escapes are \n, \t, \r, \", \\ and \u{...})")
          .help("for a backslash, write two")
          .replace(part_of(rest, 0, 1), R"(\\)");
  }
}

}  // namespace

int64_t integer_value(const Span& token) {
  if (const auto value = read_number<int64_t>(token.text())) return *value;
  throw Diagnostic(token, "this integer is too large")
      .note(fmt::format("the largest is {}", largest_integer));
}

double float_value(const Span& token) {
  if (const auto value = read_number<double>(token.text())) return *value;
  throw Diagnostic(token, "this number is out of range")
      .note("a float is 0, or between about 5e-324 and 1.8e308");
}

int64_t size_value(const Span& token) {
  if (token.text() == "1f1b" || token.text() == "1F1B") {
    throw Diagnostic(token, "a name can't start with a digit")
        .help("1F1B is `one_f_one_b`")
        .replace(token, "one_f_one_b");
  }
  const size_t length = number_length(token.text());
  const Span number = part_of(token, 0, length);
  const int64_t unit = bytes_per(part_of(token, length, token.text().size()));
  if (number.text().find_first_of(".eE") == std::string_view::npos) {
    const auto count = read_number<int64_t>(number.text());
    if (count && *count <= largest_integer / unit) return *count * unit;
  } else {
    const double bytes = float_value(number) * static_cast<double>(unit);
    if (bytes < static_cast<double>(largest_integer)) return std::llround(bytes);
  }
  throw Diagnostic(token, "this size is too large")
      .note(fmt::format("the largest is {} bytes", largest_integer));
}

std::string string_value(const Span& token) {
  const std::string_view text = token.text();
  std::string value;
  for (size_t offset = 1; offset + 1 < text.size();) {
    if (text[offset] == '\\') {
      const Escape escape = read_escape(part_of(token, offset, text.size()));
      value += escape.text;
      offset += escape.bytes;
    } else {
      value += text[offset++];
    }
  }
  return value;
}

bool is_unit(std::string_view word) {
  return std::any_of(units.begin(), units.end(),
                     [&](const Unit& unit) { return unit.name == word; });
}

std::string quote(std::string_view token) {
  size_t length = 40;
  if (token.size() <= length) return fmt::format("`{}`", token);
  while (text::continues_character(token[length])) --length;
  return fmt::format("`{}...`", token.substr(0, length));
}

}  // namespace ppl::syntax
