#include "interp/tools/import/draft.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "interp/language/format/format.h"
#include "interp/tools/import/catalog.h"
#include "support/text.h"

namespace ppl::paddle {
namespace {

// Of a line within a block, which has yet to be indented.
constexpr size_t line_width = 96;

std::string wrapped(std::string_view text, std::string_view prefix) {
  const size_t room = line_width - prefix.size();
  std::string lines;
  while (text.size() > room) {
    const size_t fitting = text.rfind(' ', room);
    const size_t end = fitting != std::string_view::npos ? fitting : text.find(' ');
    if (end == std::string_view::npos) break;
    lines += fmt::format("{}{}\n", prefix, text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  if (!text.empty()) lines += fmt::format("{}{}\n", prefix, text);
  return lines;
}

}  // namespace

void Draft::paragraph() { text_ += '\n'; }
void Draft::open(std::string_view block) { text_ += fmt::format("\n{} {{\n", block); }
void Draft::close() { text_ += "}\n\n"; }

void Draft::code(std::string_view line, const Names& sources, std::string_view otherwise) {
  Names given;
  for (const std::string_view name : sources) {
    const Given* source = arguments_.find(name);
    if (!source) continue;
    given.push_back(source->name);
    named_.emplace(name);
  }
  const std::string remark =
      given.empty() ? std::string(otherwise) : fmt::to_string(fmt::join(given, ", "));
  if (!remark.empty() && line.size() + remark.size() + 10 <= line_width) {
    text_ += fmt::format("{}  # {}\n", line, remark);
    return;
  }
  comment(remark);
  (text_ += line) += '\n';
}

void Draft::comment(std::string_view text) { text_ += wrapped(text::printable(text), "# "); }

void Draft::warn(std::string_view argument, std::string_view text) {
  warn(argument, arguments_.span(argument), text);
}

void Draft::warn(std::string_view argument, const Span& span, std::string_view text) {
  named_.emplace(argument);
  std::string said(text);
  const size_t name = said.find(fmt::format("`{}`", argument));
  if (const Given* given = arguments_.find(argument); given && name != std::string::npos)
    said.replace(name + 1, argument.size(), given->name);
  comment(fmt::format("Note: {}.", said));
  warnings.push_back(Diagnostic(span, "{}", said).as_warning());
}

std::string Draft::finish() {
  std::map<const Group*, Names> unnamed;
  for (const auto& entry : arguments_.entries()) {
    if (named_.contains(entry.first)) continue;
    const Group* group = group_of(entry.first);
    // One that would be refused is off.
    unnamed[group->fate == Group::Fate::listed ? group : groups().data()].push_back(
        entry.second.spelling());
  }
  paragraph();
  if (!unnamed.empty()) comment("These arguments have no effect here.");
  for (const auto& [group, names] : unnamed) {
    text_ += fmt::format("#\n# {}:\n", group->title);
    text_ += wrapped(fmt::to_string(fmt::join(names, ", ")), "#   ");
  }
  return format_program(make_source({"the imported program", text_}));
}

std::string literal(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return '"' + text::printable(escaped) + '"';
}

std::string literal(double number) {
  // Fifteen digits hold what a person typed, and drop the rounding of a product.
  std::string text = fmt::format("{:.15g}", number);
  if (const size_t zero = text.find("e-0"); zero != std::string::npos) text.erase(zero + 2, 1);
  return text;
}

}  // namespace ppl::paddle
