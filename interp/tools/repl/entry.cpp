#include "interp/tools/repl/entry.h"

#include <algorithm>
#include <array>

#include "interp/language/syntax/limits.h"

namespace ppl {
namespace {

constexpr std::string_view openers = "([{";
constexpr std::string_view closers = ")]}";
constexpr std::string_view operators = "+-*/%=<>,:";
constexpr std::array<std::string_view, 7> joiners{"then", "else", "in", "and", "or", "not", ".."};

}  // namespace

void Entry::add_line(std::string_view line) {
  if (!text_.empty()) text_ += '\n';
  const size_t offset = text_.size();
  text_ += line;
  for (size_t at = 0; at < line.size() && line[at] != '#';) {
    const size_t begin = at++;
    if (line[begin] == ' ' || line[begin] == '\t' || line[begin] == '\r') continue;
    if (line[begin] == '"') {
      while (at < line.size() && line[at] != '"') at += line[at] == '\\' ? 2 : 1;
      in_string_ = at++ >= line.size();
    } else if (is_word_byte(line[begin])) {
      while (at < line.size() && is_word_byte(line[at])) ++at;
    } else if (line.substr(begin, 2) == "..") {
      ++at;
    }
    add_token(line.substr(begin, at - begin), offset + at);
  }
}

void Entry::add_token(std::string_view token, size_t end) {
  const bool is_field = previous_ == ".";
  if (const size_t kind = openers.find(token[0]); kind != std::string_view::npos) {
    brackets_.push_back({closers[kind], previous_});
  } else if (closers.find(token[0]) != std::string_view::npos) {
    broken_ |= brackets_.empty() || brackets_.back().closer != token[0];
    if (!brackets_.empty()) brackets_.pop_back();
  } else if (brackets_.empty() && !is_field) {
    open_ifs_ += token == "if" ? 1 : token == "else" ? -1 : 0;
    if (token == ";") last_semicolon_ = end;
  }
  if (token != ";") last_statement_ = last_semicolon_;
  awaits_more_ = operators.find(token[0]) != std::string_view::npos ||
                 (!is_field && std::ranges::count(joiners, token) > 0);
  previous_ = token;
}

bool Entry::is_complete() const {
  return broken_ || in_string_ || text_.size() > max_source_bytes ||
         (brackets_.empty() && !awaits_more_ && open_ifs_ <= 0);
}

std::string_view Entry::open_block() const {
  if (brackets_.empty() || brackets_.back().closer != '}') return {};
  return brackets_.back().word_before;
}

}  // namespace ppl
