#include "interp/language/syntax/lexer.h"

#include "support/text.h"

namespace ppl::syntax {
namespace {

// Whether a statement can't end with this token, or has not begun.
bool awaits_more(size_t type) {
  switch (type) {
    case Lexer::End:
    case Lexer::OpenBrace:
    case Lexer::Then:
    case Lexer::Else:
    case Lexer::In:
    case Lexer::And:
    case Lexer::Or:
    case Lexer::Not: return true;
    case Lexer::Dot: return false;  // `1.` must not take the next line's first word for a field.
    default: return is_symbol(type);
  }
}

}  // namespace

Lexer::Lexer(antlr4::CharStream& input, const Source& source, size_t begin)
    : PplLexer(&input), text_(source.text), bytes_read_(begin) {}

std::unique_ptr<antlr4::Token> Lexer::nextToken() {
  std::unique_ptr<antlr4::Token> token = take();
  if (is_newline(*token)) {
    while (is_newline(peek(0))) take();
    if (!ends_statement()) token = take();
  }

  const size_t type = token->getType();
  if (is_opener(type)) open_brackets_.push_back(type);
  if (is_closer(type) && !open_brackets_.empty()) open_brackets_.pop_back();
  // After a dot, `in` or `else` is a field's name like any other.
  previous_ = previous_ == Dot && is_word(type) ? size_t{Name} : type;
  return token;
}

// Decides for the newlines just taken.
bool Lexer::ends_statement() {
  if (!open_brackets_.empty() && open_brackets_.back() != OpenBrace) return false;
  if (awaits_more(previous_)) return false;
  const size_t next = peek(0).getType();
  if (next == Then || next == Else) return peek(1).getType() == Colon;  // A record's key.
  return next != CloseBrace;
}

bool Lexer::is_newline(const antlr4::Token& token) const {
  return token.getType() == End && text_[token.getStartIndex()] == '\n';
}

antlr4::Token& Lexer::peek(size_t distance) {
  while (ahead_.size() <= distance) ahead_.push_back(scan());
  return *ahead_[distance];
}

std::unique_ptr<antlr4::Token> Lexer::take() {
  if (ahead_.empty()) return scan();
  std::unique_ptr<antlr4::Token> token = std::move(ahead_.front());
  ahead_.pop_front();
  return token;
}

std::unique_ptr<antlr4::Token> Lexer::scan() {
  std::unique_ptr<antlr4::Token> token = PplLexer::nextToken();
  auto& placed = static_cast<antlr4::CommonToken&>(*token);
  placed.setStartIndex(byte_offset(placed.getStartIndex()));
  placed.setStopIndex(byte_offset(placed.getStopIndex() + 1) - 1);
  return token;
}

// Tokens come in order, so one pass over the text places them all.
size_t Lexer::byte_offset(size_t code_point) {
  for (; code_points_read_ < code_point; ++code_points_read_) {
    bytes_read_ += text::decode(text_.substr(bytes_read_)).bytes;
  }
  return bytes_read_;
}

Span span_of(const SourcePtr& source, const antlr4::Token& first, const antlr4::Token& last) {
  return {source, static_cast<uint32_t>(first.getStartIndex()),
          static_cast<uint32_t>(last.getStopIndex() + 1)};
}

}  // namespace ppl::syntax
