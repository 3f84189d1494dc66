#include "interp/language/format/format.h"

#include <algorithm>

#include "interp/language/syntax/limits.h"
#include "interp/language/syntax/outline.h"
#include "support/diagnostic.h"
#include "support/text.h"

namespace ppl {
namespace {

using Kind = Outline::Kind;
using Node = Outline::Node;

constexpr size_t step = 2;

// The spaces before a comment that follows code: alone, and in a column of them.
constexpr size_t comment_gap = 2;
constexpr size_t column_gap = 4;
// Longer code would push a column of comments off the screen.
constexpr size_t widest_in_column = 56;

// What lies before a token, or after the last.
struct Gap {
  std::string_view trailing;            // A comment on the line of the token before.
  std::vector<std::string_view> lines;  // Whole lines: comments, and "" for a run of empty ones.
  bool breaks = false;
  bool semicolon = false;
};

std::string_view comment_in(std::string_view line) {
  line.remove_prefix(std::min(line.find('#'), line.size()));
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

Gap read_gap(std::string_view text, bool starts_file, bool ends_file) {
  Gap gap{.breaks = text.find('\n') != std::string_view::npos,
          .semicolon = text.find(';') != std::string_view::npos};
  for (size_t begin = 0, end = 0; end < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    const std::string_view comment = comment_in(text.substr(begin, end - begin));
    if (begin == 0 && !starts_file) {
      gap.trailing = comment;
    } else if (end < text.size() || ends_file) {
      const bool repeats = comment.empty() && !gap.lines.empty() && gap.lines.back().empty();
      if (!repeats) gap.lines.push_back(comment);
    }
  }
  return gap;
}

std::vector<Gap> read_gaps(const Outline& outline) {
  std::string_view rest = outline.source->text;
  while (rest.starts_with(text::byte_order_mark)) rest.remove_prefix(text::byte_order_mark.size());
  std::vector<Gap> gaps;
  for (const Outline::Token& token : outline.tokens) {
    const size_t length = token.text.data() - rest.data();
    gaps.push_back(read_gap(rest.substr(0, length), gaps.empty(), false));
    rest.remove_prefix(length + token.text.size());
  }
  gaps.push_back(read_gap(rest, gaps.empty(), true));
  return gaps;
}

struct Line {
  size_t indent = 0;
  std::string code;
  std::string_view comment;
  size_t width = 0;  // Up to the end of the code.
};

class Printer {
 public:
  explicit Printer(const Outline& outline)
      : outline_(outline), gaps_(read_gaps(outline)), places_(outline.tokens.size()) {}

  std::vector<Line> lines() && {
    open_up_blocks();
    const auto count = static_cast<int32_t>(outline_.tokens.size());
    for (int32_t token = 0; token < count; ++token) add(token);
    add_comments(gaps_.back(), 0, count == 0, true);
    return std::move(lines_);
  }

 private:
  struct Place {
    size_t column = 0;
    size_t margin = 0;  // What a line that continues this one is indented from.
  };

  std::string_view text(int32_t token) const { return outline_.tokens[token].text; }
  const Node& owner(int32_t token) const { return outline_.nodes[outline_.tokens[token].node]; }
  bool opens(int32_t token) const { return owner(token).opener == token; }
  bool closes(int32_t token) const {
    return text(token) == ")" || text(token) == "]" || text(token) == "}";
  }

  // The innermost node that holds both a token and the one before it.
  const Node& joint(int32_t token) const {
    const Node* node = &owner(token);
    while (node->first == token && node->parent >= 0) node = &outline_.nodes[node->parent];
    return *node;
  }

  static bool encloses(const Node& node, int32_t token) {
    return node.opener >= 0 && node.opener < token;
  }

  // A block is on one line, or has its braces on lines apart from its statements.
  void open_up_blocks() {
    const auto count = static_cast<int32_t>(outline_.tokens.size());
    for (int32_t token = 1; token < count; ++token) {
      const Node& node = joint(token);
      if (node.kind != Kind::block || !encloses(node, token)) continue;
      Gap& first = gaps_[node.opener + 1];
      first.breaks = first.breaks || gaps_[token].breaks;
      if (closes(token)) gaps_[token].breaks = first.breaks;
    }
  }

  void add(int32_t token) {
    const Gap& gap = gaps_[token];
    const Node& node = joint(token);
    if (token == 0 || gap.breaks) {
      const size_t indent = indent_of(token, node);
      add_comments(gap, closes(token) ? indent + step : indent, token == 0 || opens(token - 1),
                   closes(token));
      lines_.push_back({.indent = indent, .width = indent});
      margin_ = indent;
    } else {
      write(separator(token, node));
    }
    // What follows a bracket that spans lines belongs to the line on which it opened.
    if (closes(token)) margin_ = places_[node.opener].margin;
    places_[token] = {lines_.back().width, margin_};
    write(text(token));
  }

  void write(std::string_view code) {
    lines_.back().code += code;
    lines_.back().width += text::width_of(code);
  }

  void add_comments(const Gap& gap, size_t indent, bool at_start, bool at_end) {
    if (!gap.trailing.empty()) lines_.back().comment = gap.trailing;
    for (const std::string_view& line : gap.lines) {
      const bool at_edge =
          (at_start && &line == &gap.lines.front()) || (at_end && &line == &gap.lines.back());
      if (!line.empty() || !at_edge)
        lines_.push_back({.indent = line.empty() ? 0 : indent, .comment = line});
    }
  }

  std::string_view separator(int32_t token, const Node& node) const {
    if (opens(token - 1) || closes(token))
      return node.kind == Kind::block && !(opens(token - 1) && closes(token)) ? " " : "";
    if (gaps_[token].semicolon) return "; ";
    if (text(token) == "," || text(token) == ":" || node.kind == Kind::tight) return "";
    const Kind kind = owner(token).kind;
    return opens(token) && (kind == Kind::arguments || kind == Kind::index) ? "" : " ";
  }

  size_t indent_of(int32_t token, const Node& node) const {
    if (node.kind == Kind::file) return 0;
    if (encloses(node, token)) {
      const size_t margin = places_[node.opener].margin;
      if (closes(token)) return margin;
      return gaps_[node.opener + 1].breaks ? margin + step : places_[node.opener + 1].column;
    }
    if (node.kind == Kind::conditional && (text(token) == "then" || text(token) == "else"))
      return places_[head_of(node).first].column;
    if (node.kind == Kind::binary) return indent_of_operand(node);
    return places_[node.kind == Kind::conditional ? token - 1 : node.first].margin + step;
  }

  // The first `if` of a chain of `else if`.
  const Node& head_of(const Node& conditional) const {
    const Node* head = &conditional;
    while (!gaps_[head->first].breaks && text(head->first - 1) == "else" &&
           outline_.nodes[head->parent].kind == Kind::conditional) {
      head = &outline_.nodes[head->parent];
    }
    return *head;
  }

  // Operands line up under the first, unless that would make them look like further statements or
  // items, or the first is in the middle of a line.
  size_t indent_of_operand(const Node& binary) const {
    const Node* whole = &binary;
    while (outline_.nodes[whole->parent].kind == Kind::binary)
      whole = &outline_.nodes[whole->parent];
    const Node& around = outline_.nodes[whole->parent];
    const Place& first = places_[whole->first];
    if (!encloses(around, whole->first))
      return gaps_[whole->first].breaks ? first.column : first.margin + step;
    const bool alone = text(around.opener) == "(" && around.opener + 1 == whole->first;
    return alone ? first.column : first.margin + step;
  }

  const Outline& outline_;
  std::vector<Gap> gaps_;
  std::vector<Place> places_;
  std::vector<Line> lines_;
  size_t margin_ = 0;
};

// Neighbouring lines of one indentation have their comments in a column.
std::string join(const std::vector<Line>& lines, const Span& file) {
  std::string text;
  for (auto first = lines.begin(); first != lines.end();) {
    const auto leaves_column = [&](const Line& line) {
      return line.code.empty() || line.comment.empty() || line.indent != first->indent ||
             line.width > widest_in_column;
    };
    const auto end = std::max(std::find_if(first, lines.end(), leaves_column), first + 1);
    const size_t column = std::ranges::max_element(first, end, {}, &Line::width)->width +
                          (end - first > 1 ? column_gap : comment_gap);
    for (; first != end; ++first) {
      text.append(first->indent, ' ') += first->code;
      if (!first->code.empty() && !first->comment.empty()) text.append(column - first->width, ' ');
      (text += first->comment) += '\n';
      if (text.size() > max_source_bytes) {
        throw Diagnostic(file, "formatted, this file would pass the limit of {} MiB",
                         max_source_bytes >> 20);
      }
    }
  }
  return text;
}

}  // namespace

std::string format_program(const SourcePtr& source) {
  const Outline outline = parse_outline(source);
  std::string text = join(Printer(outline).lines(), {source, 0, 0});
  if (text == source->text) return text;
  const Outline result = parse_outline(make_source({source->name + ", formatted", text}));
  if (result.nodes != outline.nodes || result.tokens != outline.tokens)
    throw InternalError("format_program: the meaning of {} would change", source->name);
  return text;
}

}  // namespace ppl
