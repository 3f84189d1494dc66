#pragma once

#include <PplParser.h>

#include <optional>
#include <string>

#include "support/diagnostic.h"

namespace ppl::syntax {

// A parser that stopped at a token that it can't take.
struct Mistake {
  SourcePtr source;
  antlr4::Parser& parser;
  const antlr4::Token& found;

  // The token `distance` places after the one found. Before the first token, the type is End.
  size_t type(int distance = 0) const;
  Span span(int distance = 0) const;
  std::string_view text(int distance = 0) const { return span(distance).text(); }

  // Whether that token is the first of a statement, a setting or a rule.
  bool starts_line(int distance = 0) const;

  antlr4::ParserRuleContext& context() const { return *parser.getContext(); }
  size_t rule() const { return context().getRuleIndex(); }
};

// The mistake in the user's words.
Diagnostic explain(const Mistake& mistake);

// The same, if the mistake is a habit from another language or from a word processor.
std::optional<Diagnostic> explain_habit(const Mistake& mistake);

}  // namespace ppl::syntax
