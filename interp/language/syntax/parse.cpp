#include "interp/language/syntax/parse.h"

#include "interp/language/syntax/build_ast.h"
#include "interp/language/syntax/explain.h"
#include "interp/language/syntax/lexer.h"
#include "interp/language/syntax/limits.h"
#include "support/text.h"

namespace ppl {
namespace syntax {
namespace {

// Throws at the first mistake. Recovering would report one mistake several times.
class FirstMistake : public antlr4::DefaultErrorStrategy {
 public:
  explicit FirstMistake(SourcePtr source) : source_(std::move(source)) {}

  void sync(antlr4::Parser* /*parser*/) override {}

  antlr4::Token* recoverInline(antlr4::Parser* parser) override {
    throw explain(Mistake{source_, *parser, *parser->getCurrentToken()});
  }

  void reportError(antlr4::Parser* parser, const antlr4::RecognitionException& error) override {
    throw explain(Mistake{source_, *parser, *error.getOffendingToken()});
  }

 private:
  SourcePtr source_;
};

// The generated parser, stopped at the limits of limits.h before it can overflow the stack.
class BoundedParser : public PplParser {
 public:
  BoundedParser(antlr4::TokenStream& tokens, const SourcePtr& source)
      : PplParser(&tokens), source_(source) {
    removeErrorListeners();
    setErrorHandler(std::make_shared<FirstMistake>(source));
    // The grammar's one ambiguity is how far `else b` and `fn(x) = b` reach. SLL takes the longest
    // reading at once, where full LL would first scan ahead to prove the two readings equal.
    getInterpreter<antlr4::atn::ParserATNSimulator>()->setPredictionMode(
        antlr4::atn::PredictionMode::SLL);
  }

  // Named functions and `else if` are all that nest without passing through `expr`.
  void enterRule(antlr4::ParserRuleContext* context, size_t state, size_t rule) override {
    if (rule == RuleFunction || rule == RuleConditional) {
      while (!entered_.empty() && entered_.back()->stop) entered_.pop_back();
      entered_.push_back(context);
      if (entered_.size() > max_nesting) throw nested_too_deeply(here());
    }
    PplParser::enterRule(context, state, rule);
  }

  using PplParser::enterRecursionRule;
  void enterRecursionRule(antlr4::ParserRuleContext* context, size_t state, size_t rule,
                          int precedence) override {
    descend(precedence == 0 || !awaits_tighter_operand());
    PplParser::enterRecursionRule(context, state, rule, precedence);
  }

  void pushNewRecursionContext(antlr4::ParserRuleContext* context, size_t state,
                               size_t rule) override {
    if (++levels_.back().chain >= max_tree_depth) throw tree_too_deep(here());
    PplParser::pushNewRecursionContext(context, state, rule);
  }

  void unrollRecursionContexts(antlr4::ParserRuleContext* parent) override {
    levels_.pop_back();
    PplParser::unrollRecursionContexts(parent);
  }

 private:
  // An expression that is being parsed.
  struct Level {
    int nesting = 0;
    int chain = 0;  // The operators applied so far to its first operand.
  };

  // The right side of a left-associative operator binds tighter than it, so it can't nest far.
  bool awaits_tighter_operand() const {
    const auto& expr = static_cast<const ExprContext&>(*_ctx);
    return expr.left != nullptr && expr.op->getType() != Power;
  }

  void descend(bool nests) {
    const int nesting = levels_.empty() ? 0 : levels_.back().nesting + (nests ? 1 : 0);
    if (nesting > max_nesting) throw nested_too_deeply(here());
    levels_.push_back({nesting});
  }

  Span here() { return span_of(source_, *getCurrentToken(), *getCurrentToken()); }

  SourcePtr source_;
  std::vector<Level> levels_;
  std::vector<antlr4::ParserRuleContext*> entered_;  // Those with a `stop` token have ended.
};

// Hands `use` a parser of the source from byte `begin` on. Its trees die with it.
template <typename Use>
auto with_parser(const SourcePtr& source, size_t begin, Use use) {
  std::string_view text = std::string_view(source->text).substr(begin);
  // ANTLR would drop it unasked, and so shift every span.
  while (text.starts_with(text::byte_order_mark)) {
    text.remove_prefix(text::byte_order_mark.size());
  }
  antlr4::ANTLRInputStream input(text.data(), text.size());
  Lexer lexer(input, *source, source->text.size() - text.size());
  antlr4::BufferedTokenStream tokens(&lexer);
  BoundedParser parser(tokens, source);
  return use(parser);
}

}  // namespace
}  // namespace syntax

ast::File parse_file(const SourcePtr& source) {
  return syntax::with_parser(source, 0, [&](syntax::PplParser& parser) {
    return syntax::build_file(source, *parser.file());
  });
}

Outline parse_outline(const SourcePtr& source) {
  return syntax::with_parser(source, 0, [&](syntax::PplParser& parser) {
    syntax::PplParser::FileContext& file = *parser.file();
    syntax::build_file(source, file);  // It finds the mistakes that the grammar lets through.
    return syntax::build_outline(source, file);
  });
}

ast::ExprPtr parse_expression(const SourcePtr& source, uint32_t begin) {
  return syntax::with_parser(source, begin, [&](syntax::PplParser& parser) {
    return syntax::build_expression(source, *parser.loneExpression()->expr());
  });
}

}  // namespace ppl
