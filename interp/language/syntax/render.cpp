#include <algorithm>

#include "support/diagnostic.h"
#include "support/text.h"

namespace ppl {
namespace {

// Of a longer line, only a window is shown, which opens a little before the span.
constexpr size_t window_characters = 120;
constexpr size_t lead_characters = 40;

constexpr std::string_view ellipsis = "...";
constexpr std::string_view tab = "    ";

constexpr std::string_view bold = "\x1b[1m";
constexpr std::string_view red = "\x1b[1;31m";
constexpr std::string_view green = "\x1b[1;32m";
constexpr std::string_view blue = "\x1b[1;34m";
constexpr std::string_view reset = "\x1b[0m";

// A message may have several lines, and quotes the user's strings and file names.
std::string printable(std::string_view text) {
  const size_t end = text.find('\n');
  std::string shown = text::printable(text.substr(0, end));
  for (size_t at = end; at != std::string_view::npos;) {
    const size_t next = text.find('\n', at + 1);
    shown += "\n  " + text::printable(text.substr(at + 1, next - at - 1));
    at = next;
  }
  return shown;
}

// A line as shown, and the terminal cells of it to underline.
struct Excerpt {
  std::string line;
  size_t indent = 0;
  size_t width = 0;
};

// Where the window opens, in a line whose span begins at `begin`.
size_t window_start(std::string_view line, size_t begin) {
  if (text::count_characters(line) <= window_characters) return 0;
  size_t start = std::min(begin, line.size());
  for (size_t lead = 0; start > 0 && lead < lead_characters;) {
    if (!text::continues_character(line[--start])) ++lead;
  }
  return start;
}

// The line of `text` on which the bytes [begin, end) start.
Excerpt excerpt_of(std::string_view text, size_t begin, size_t end) {
  begin = std::min(begin, text.size());
  const size_t line_start = text.substr(0, begin).rfind('\n') + 1;
  std::string_view line = text.substr(line_start, text.find('\n', begin) - line_start);
  if (line.ends_with('\r')) line.remove_suffix(1);

  Excerpt excerpt;
  size_t offset = window_start(line, begin - line_start);
  if (offset > 0) excerpt = {std::string(ellipsis), ellipsis.size(), 0};
  for (size_t count = 0; offset < line.size() && count < window_characters; ++count) {
    const auto [code, bytes, valid] = text::decode(line.substr(offset));
    size_t cells = 1;
    if (code == '\t') {
      excerpt.line += tab;
      cells = tab.size();
    } else if (!valid || text::is_control(code)) {
      excerpt.line += text::replacement_character;
    } else {
      excerpt.line += line.substr(offset, bytes);
      cells = text::width_of(code);
    }
    if (line_start + offset + bytes <= begin) {
      excerpt.indent += cells;
    } else if (line_start + offset < end) {
      excerpt.width += cells;
    }
    offset += bytes;
  }
  if (offset < line.size()) excerpt.line += ellipsis;
  excerpt.width = std::max<size_t>(excerpt.width, 1);
  return excerpt;
}

struct Mark {
  const Label* label;
  int line;
  bool primary;
};

// The labels that point somewhere, source by source. The primary one leads the first group.
std::vector<std::vector<Mark>> marks_by_source(const Diagnostic& diagnostic) {
  std::vector<std::vector<Mark>> groups;
  const auto add = [&](const Label& label, bool primary) {
    if (!label.span.source) return;
    auto group = std::find_if(groups.begin(), groups.end(), [&](const std::vector<Mark>& marks) {
      return marks.front().label->span.source == label.span.source;
    });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back({&label, position_of(label.span).line, primary});
  };
  add(diagnostic.primary, true);
  for (const Label& label : diagnostic.related) add(label, false);
  return groups;
}

class Page {
 public:
  Page(bool color, int last_line) : color_(color), margin_(std::to_string(last_line).size()) {}

  void headline(std::string_view text, bool is_warning) {
    text_ += fmt::format("{} {}\n", paint(red, is_warning ? "warning:" : "error:"),
                         paint(bold, printable(text)));
  }

  void remark(std::string_view kind, std::string_view text) {
    text_ += fmt::format("{} {}\n", paint(bold, kind), printable(text));
  }

  void blank() { text_ += gutter("") + '\n'; }

  void snippet(std::vector<Mark> marks) {
    const Mark& first = marks.front();
    text_ += fmt::format("{:{}}{} {}\n", "", margin_, paint(blue, first.primary ? "-->" : ":::"),
                         printable(describe(first.label->span)));
    blank();
    std::stable_sort(marks.begin(), marks.end(), [](const Mark& a, const Mark& b) {
      return a.label->span.begin < b.label->span.begin;
    });
    int shown_number = 0;
    std::string shown_line;
    for (const auto& [label, line, primary] : marks) {
      const Span& span = label->span;
      const Excerpt excerpt = excerpt_of(span.source->text, span.begin, span.end);
      if (shown_number > 0 && line > shown_number + 1) text_ += paint(blue, ellipsis) + '\n';
      if (line != shown_number || excerpt.line != shown_line) code(line, excerpt);
      underline(excerpt, primary ? '^' : '-', primary ? red : blue, label->text);
      shown_number = line;
      shown_line = excerpt.line;
    }
  }

  // The line as it would read: `+` under text that was only added, and `~` under other changes.
  void fix(const Label& fix) {
    const Span& span = fix.span;
    const std::string_view old = span.text();
    std::string text = span.source->text;
    text.replace(std::min<size_t>(span.begin, text.size()), old.size(), fix.text);
    const bool extends = fix.text.starts_with(old);
    const Excerpt excerpt =
        excerpt_of(text, span.begin + (extends ? old.size() : 0), span.begin + fix.text.size());
    blank();
    code(position_of(span).line, excerpt);
    if (!fix.text.empty()) underline(excerpt, extends ? '+' : '~', green, "");
  }

  std::string finish() { return std::move(text_); }

 private:
  std::string paint(std::string_view style, std::string_view text) const {
    return color_ ? fmt::format("{}{}{}", style, text, reset) : std::string(text);
  }

  std::string gutter(std::string_view number) const {
    return paint(blue, fmt::format("{:>{}} |", number, margin_));
  }

  void code(int line, const Excerpt& excerpt) {
    text_ += gutter(std::to_string(line)) + (excerpt.line.empty() ? "" : " ") + excerpt.line + '\n';
  }

  void underline(const Excerpt& excerpt, char sign, std::string_view style, std::string_view text) {
    std::string signs(excerpt.width, sign);
    if (!text.empty()) signs += ' ' + printable(text);
    text_ += gutter("") + std::string(excerpt.indent + 1, ' ') + paint(style, signs) + '\n';
  }

  bool color_;
  size_t margin_;
  std::string text_;
};

}  // namespace

std::string render(const Diagnostic& diagnostic, bool color) {
  const auto groups = marks_by_source(diagnostic);
  const bool shows_fix = diagnostic.fix && diagnostic.fix->span.source;
  int last_line = shows_fix ? position_of(diagnostic.fix->span).line : 1;
  for (const auto& marks : groups) {
    for (const Mark& mark : marks) last_line = std::max(last_line, mark.line);
  }

  Page page(color, last_line);
  page.headline(diagnostic.headline, diagnostic.is_warning);
  for (const auto& marks : groups) {
    if (&marks != &groups.front()) page.blank();
    page.snippet(marks);
  }
  if (!groups.empty() && (!diagnostic.notes.empty() || !diagnostic.advice.empty())) page.blank();
  for (const std::string& note : diagnostic.notes) page.remark("note:", note);
  if (!diagnostic.advice.empty()) page.remark("help:", diagnostic.advice);
  if (shows_fix) page.fix(*diagnostic.fix);
  return page.finish();
}

}  // namespace ppl
