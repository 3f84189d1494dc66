#pragma once

#include <PplLexer.h>

#include <deque>
#include <memory>
#include <vector>

#include "support/source.h"

namespace ppl::syntax {

// The grammar's tokens, as the parser wants them: placed by bytes where ANTLR counts code points,
// and without the newlines that end no statement.
class Lexer : public PplLexer {
 public:
  // `input` holds the source from byte `begin` on.
  Lexer(antlr4::CharStream& input, const Source& source, size_t begin);

  std::unique_ptr<antlr4::Token> nextToken() override;

 private:
  std::unique_ptr<antlr4::Token> scan();
  size_t byte_offset(size_t code_point);
  antlr4::Token& peek(size_t distance);
  std::unique_ptr<antlr4::Token> take();
  bool is_newline(const antlr4::Token& token) const;
  bool ends_statement();

  std::string_view text_;
  size_t code_points_read_ = 0;
  size_t bytes_read_;
  std::deque<std::unique_ptr<antlr4::Token>> ahead_;
  std::vector<size_t> open_brackets_;
  size_t previous_ = End;  // The type of the last token handed out.
};

Span span_of(const SourcePtr& source, const antlr4::Token& first, const antlr4::Token& last);

// Classes of token types.
constexpr bool is_word(size_t type) { return type >= Lexer::Let && type <= Lexer::Name; }
constexpr bool is_reserved(size_t type) { return type >= Lexer::Let && type <= Lexer::With; }
constexpr bool is_name(size_t type) { return is_word(type) && !is_reserved(type); }
constexpr bool is_symbol(size_t type) { return type >= Lexer::Power && type <= Lexer::Colon; }

constexpr bool is_opener(size_t type) {
  return type >= Lexer::OpenParen && type <= Lexer::OpenBrace;
}

constexpr bool is_closer(size_t type) {
  return type >= Lexer::CloseParen && type <= Lexer::CloseBrace;
}

constexpr size_t closer_of(size_t opener) { return opener - Lexer::OpenParen + Lexer::CloseParen; }

}  // namespace ppl::syntax
