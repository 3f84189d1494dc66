#include "interp/tools/report/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/text.h"

namespace ppl {
namespace {

// That a terminal gives to text, whose escape sequences take none.
size_t count_cells(std::string_view text) {
  size_t cells = 0;
  while (!text.empty()) {
    if (text[0] == '\x1b') {
      text.remove_prefix(std::min(text.find('m'), text.size() - 1) + 1);
      continue;
    }
    const text::Character character = text::decode(text);
    cells += text::width_of(character.code);
    text.remove_prefix(character.bytes);
  }
  return cells;
}

}  // namespace

std::string Style::paint(std::string_view codes, std::string_view text) const {
  return color ? fmt::format("\x1b[{}m{}\x1b[0m", codes, text) : std::string(text);
}

std::string table(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<Row> shown = rows;
  std::vector<size_t> widths;
  for (Row& row : shown) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      const size_t indent = std::min(row[i].find_first_not_of(' '), row[i].size());
      row[i] = row[i].substr(0, indent) + one_line(std::string_view(row[i]).substr(indent));
      widths[i] = std::max(widths[i], count_cells(row[i]));
    }
  }
  std::string out;
  for (const Row& row : shown) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string padding(widths[i] - count_cells(row[i]), ' ');
      const bool left = alignment[std::min(i, alignment.size() - 1)] == 'l';
      line += (left ? row[i] + padding : padding + row[i]) + "  ";
    }
    out += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return out;
}

std::string one_line(std::string_view text) {
  std::string line;
  bool plain = true;
  for (const char c : text) {
    const bool blank = c == ' ' || c == '\t' || c == '\n' || c == '\r';
    if (!blank || !line.ends_with(' ')) line += blank ? ' ' : c;
    plain &= blank || (c > ' ' && c <= '~');
  }
  return plain ? line : text::printable(line);
}

std::string shortened(std::string_view text, int width) {
  std::string line = one_line(text);
  std::vector<size_t> starts;
  for (size_t i = 0; i < line.size() && std::ssize(starts) <= width; ++i) {
    if (!text::continues_character(line[i])) starts.push_back(i);
  }
  return std::ssize(starts) <= width ? line : line.substr(0, starts[width - 3]) + "...";
}

std::string wrapped(const std::vector<std::string>& words, int width) {
  std::string out;
  size_t column = 0;
  for (const std::string& word : words) {
    const size_t cells = count_cells(word);
    const bool fits = column + 1 + cells <= static_cast<size_t>(width);
    if (column > 0) out += fits ? ' ' : '\n';
    column = column > 0 && fits ? column + 1 + cells : cells;
    out += word;
  }
  return out + "\n";
}

std::string wrapped(std::string_view text, int width) {
  std::vector<std::string> words{""};
  for (const char c : one_line(text)) {
    if (c == ' ') {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return wrapped(words, width);
}

std::string without_indices(std::string_view name) {
  const size_t colon = std::min(name.rfind(':'), name.size());
  std::string pattern;
  for (size_t begin = 0; begin < colon;) {
    const size_t end = std::min(name.find('.', begin), colon);
    const bool index = std::min(name.find_first_not_of("0123456789", begin), colon) == end;
    pattern += begin > 0 ? "." : "";
    pattern += index ? "*" : name.substr(begin, end - begin);
    begin = end + 1;
  }
  return pattern.append(name.substr(colon));
}

}  // namespace ppl
