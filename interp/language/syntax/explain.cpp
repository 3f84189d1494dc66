#include "interp/language/syntax/explain.h"

#include "interp/language/syntax/lexer.h"
#include "interp/language/syntax/literals.h"

namespace ppl::syntax {
namespace {

using P = PplParser;
using Context = antlr4::ParserRuleContext;
using Words = std::vector<std::string>;

constexpr size_t end_of_input = antlr4::Token::EOF;

// The lexer runs only as far as the parser has looked, so this may drive it on.
const antlr4::Token* token_at(const Mistake& mistake, int distance) {
  const auto index = static_cast<ssize_t>(mistake.found.getTokenIndex()) + distance;
  if (index < 0) return nullptr;
  antlr4::TokenStream& tokens = *mistake.parser.getTokenStream();
  const ssize_t ahead = index - static_cast<ssize_t>(tokens.index());
  return ahead < 0 ? tokens.get(index) : tokens.LT(ahead + 1);
}

// Where the mistake is. The end of a line is placed after its last token, not after its comment.
Span place(const Mistake& mistake) {
  if (mistake.type() != end_of_input && mistake.text() != "\n") return mistake.span();
  const int last = mistake.text(-1) == "\n" ? -2 : -1;
  if (!token_at(mistake, last)) return mistake.span();
  return {mistake.source, mistake.span(last).end, mistake.span(last).end};
}

std::string describe_found(const Mistake& mistake) {
  if (mistake.type() == end_of_input) return "the end of the input";
  if (mistake.text() == "\n") return "the end of the line";
  return mistake.type() == P::String ? "a string" : quote(mistake.text());
}

Diagnostic expected(const Mistake& mistake, std::string_view what) {
  return {place(mistake), "expected {}, found {}", what, describe_found(mistake)};
}

// Brackets

// The distance to the innermost bracket that is open at the mistake.
std::optional<int> open_bracket(const Mistake& mistake) {
  int closed = 0;
  for (int distance = -1; token_at(mistake, distance); --distance) {
    if (is_closer(mistake.type(distance))) ++closed;
    if (is_opener(mistake.type(distance)) && closed-- == 0) return distance;
  }
  return std::nullopt;
}

bool is_never_closed(const Mistake& mistake, size_t opener) {
  int open = 1;
  for (int distance = 0; mistake.type(distance) != end_of_input; ++distance) {
    const size_t type = mistake.type(distance);
    if (type == P::OpenString) return false;  // It may have swallowed the closer.
    if (type == opener) ++open;
    if (type == closer_of(opener) && --open == 0) return false;
  }
  return true;
}

std::string_view closer_text(size_t opener) {
  return opener == P::OpenParen ? ")" : opener == P::OpenBracket ? "]" : "}";
}

// A bracket left open makes the parser stop lines later, at text that is not at fault.
std::optional<Diagnostic> explain_unclosed(const Mistake& mistake) {
  const std::optional<int> bracket = open_bracket(mistake);
  if (!bracket) {
    if (!is_closer(mistake.type())) return std::nullopt;
    return Diagnostic(mistake.span(), "this `{}` closes nothing", mistake.text());
  }
  const Span opener = mistake.span(*bracket);
  const size_t type = mistake.type(*bracket);
  const bool at_end = mistake.type() == end_of_input;
  const bool lines_later = position_of(mistake.span()).line > position_of(opener).line;
  if (!at_end && (!lines_later || is_closer(mistake.type()) || !is_never_closed(mistake, type))) {
    return std::nullopt;
  }
  return Diagnostic(opener, "this `{}` is never closed", opener.text())
      .also(place(mistake), fmt::format("expected `{}` by here", closer_text(type)));
}

// After a whole item between brackets. `separated` tells if a comma could follow it.
Diagnostic expected_closer(const Mistake& mistake, std::string_view construct, bool separated) {
  const int bracket = open_bracket(mistake).value();
  const std::string_view closer = closer_text(mistake.type(bracket));
  const std::string what = separated && !is_closer(mistake.type())
                               ? fmt::format("`,` or `{}` in this {}", closer, construct)
                               : fmt::format("`{}` to close this {}", closer, construct);
  return expected(mistake, what).also(mistake.span(bracket), "opened here");
}

// Between the brackets of a list of items.
Diagnostic explain_items(const Mistake& mistake, std::string_view construct,
                         std::string_view item) {
  const size_t previous = mistake.type(-1);
  const bool wants_item = is_opener(previous) || previous == P::Comma || previous == P::End;
  if (wants_item && !is_closer(mistake.type())) return expected(mistake, item);
  return expected_closer(mistake, construct, true);
}

// Statements

// What a file, or a pair of braces, holds one to a line.
struct Scope {
  std::string_view item;
  Words first_words;
};

Scope scope_of(size_t rule) {
  switch (rule) {
    case P::RuleModuleDef:
      return {"`let`, `fn`, `layout` or `forward`", {"let", "fn", "layout", "forward"}};
    case P::RuleTest: return {"`let`, `fn` or `expect`", {"let", "fn", "expect"}};
    case P::RuleRecompute:
      return {"`each`, `keep`, `offload` or `fit`", {"each", "keep", "offload", "fit"}};
    case P::RuleLayout: return {"`split`", {"split"}};
    case P::RuleSettings: return {"a setting", {}};
    case P::RuleWith: return {"a block, such as `mesh { ... }`", {"model", "recompute", "layout"}};
    default:
      return {"a statement",
              {"let", "fn", "model", "module", "import", "test", "recompute", "layout"}};
  }
}

// For a word that starts a line in some other scope.
std::string home_of(size_t type) {
  switch (type) {
    case P::Expect: return "`expect` belongs in a `test`";
    case P::Forward: return "`forward` belongs in a `module`";
    case P::Split: return "`split` belongs in a `layout` block";
    case P::Each:
    case P::Keep:
    case P::Offload:
    case P::Fit: return "this rule belongs in a `recompute` block";
    case P::Module:
    case P::Import:
    case P::Test: return "this belongs at the top level of a file";
    default: return "";
  }
}

Diagnostic bad_first_word(const Mistake& mistake, int distance, const Scope& scope) {
  const Mistake at_word{mistake.source, mistake.parser, *token_at(mistake, distance)};
  return expected(at_word, scope.item)
      .help(home_of(at_word.type()))
      .suggest(at_word.text(), scope.first_words);
}

// The line holds a whole statement, and then more.
Diagnostic explain_leftover(const Mistake& mistake) {
  Diagnostic error = expected(mistake, "the end of the line");
  const auto rules = mistake.context().getRuleContexts<P::RecomputeRuleContext>();
  if (!rules.empty() && rules.back()->each()) {
    return std::move(error)
        .note("the form is `each MODULE [where CONDITION]`")
        .suggest(mistake.text(), {"where"});
  }
  if (!rules.empty() && rules.back()->keep()) {
    if (mistake.type(-2) == P::Keep && is_name(mistake.type(-1)) && is_name(mistake.type())) {
      error.advice = fmt::format("if `{0}` is the count, write `({0})`", mistake.text(-1));
    }
    return std::move(error)
        .note("the form is `keep [N] OPS [after OPS] [before OPS]`, where OPS is `a` or `a -> b`")
        .suggest(mistake.text(), {"after", "before"});
  }
  if (mistake.type() == P::Comma && mistake.rule() != P::RuleBraces) {
    return std::move(error)
        .help("separate them with `;` or a newline")
        .replace(mistake.span(), ";");
  }
  return std::move(error).suggest(mistake.text(), {"and", "or"});
}

Diagnostic explain_line(const Mistake& mistake) {
  if (is_closer(mistake.type())) return expected_closer(mistake, "block", false);
  if (mistake.starts_line()) return bad_first_word(mistake, 0, scope_of(mistake.rule()));
  return explain_leftover(mistake);
}

// Any name may start a block of settings, so a misspelt statement is first taken for one.
Diagnostic explain_block_start(const Mistake& mistake) {
  if (mistake.type() == P::End && mistake.type(1) == P::OpenBrace) {
    return expected(mistake, "`{`").help("put the `{` on this line");
  }
  const auto& outer = static_cast<const Context&>(*mistake.context().parent->parent);
  Diagnostic error = bad_first_word(mistake, -1, scope_of(outer.getRuleIndex()));
  if (mistake.type() == P::OpenParen && home_of(mistake.type(-1)).empty()) {
    error.fix.reset();
    return std::move(error).help("use the result, as in `let x = ...` or `model ...`");
  }
  if (!error.advice.empty()) return error;
  return std::move(error).help(
      fmt::format("a block of settings is `{} {{ name = value }}`", mistake.text(-1)));
}

// A setting's name, and no `=`. Its block may be a misspelt `recompute` or `layout`.
Diagnostic explain_setting(const Mistake& mistake) {
  const antlr4::Token& block = *static_cast<const Context&>(*mistake.context().parent).start;
  const Span name = span_of(mistake.source, block, block);
  Diagnostic misspelt = Diagnostic(name, "no block of rules is named {}", quote(name.text()))
                            .suggest(name.text(), {"recompute", "layout"});
  if (misspelt.fix) return misspelt;
  return expected(mistake, "`=` and the setting's value").help(home_of(mistake.type(-1)));
}

// In `{ let ...; result }`, or in braces that are not yet known to be that or a record.
Diagnostic explain_sequence(const Mistake& mistake) {
  const auto* sequence = dynamic_cast<P::SequenceContext*>(&mistake.context());
  const bool has_result = sequence && mistake.context().getRuleContext<P::ExprContext>(0);
  if (mistake.type() == P::CloseBrace) {
    return Diagnostic(mistake.span(), "this block ends without a result")
        .help("end it with the expression whose value it has");
  }
  if (is_closer(mistake.type())) return expected_closer(mistake, "block", false);
  if (mistake.starts_line() && has_result) {
    return expected(mistake, "`}` after the block's result")
        .note("only a block's last line is an expression; the others start with `let` or `fn`");
  }
  if (mistake.starts_line()) return expected(mistake, "an expression");
  if (mistake.starts_line(-1) && is_name(mistake.type(-1))) {
    Diagnostic misspelt =
        bad_first_word(mistake, -1, {"`let`, `fn` or an expression", {"let", "fn"}});
    if (misspelt.fix) return misspelt;
  }
  switch (mistake.starts_line(-1) ? mistake.type(-1) : 0) {
    case P::Let:
    case P::Fn: return expected(mistake, "a name");
    case P::If:
    case P::Not: return expected(mistake, "an expression");
    case P::With: return expected(mistake, "`{`");
    default: break;
  }
  if (mistake.type() == P::Colon) {
    const bool could_be_record =
        dynamic_cast<P::BracesContext*>(mistake.context().parent) != nullptr;
    return expected(mistake, "the end of the line")
        .help(could_be_record
                  ? "a record's field is named by a word or a string"
                  : "these braces hold a block; for a record in it, write `{ {a: 1} }`");
  }
  if (mistake.type(-1) == P::Minus) return expected(mistake, "an expression");
  return explain_leftover(mistake);
}

Diagnostic explain_conditional(const Mistake& mistake) {
  Context& context = mistake.context();
  if (mistake.type(-1) == P::Else && context.getToken(P::Else, 0)) {
    return expected(mistake, "`{` or `if` after `else`");
  }
  if (context.children.size() == 2) {
    return expected(mistake, "`then` or `{` after the condition").suggest(mistake.text(), {"then"});
  }
  Diagnostic misspelt = expected(mistake, "`else`").suggest(mistake.text(), {"else"});
  if (misspelt.fix) return misspelt;
  return Diagnostic(span_of(mistake.source, *context.start, *context.start),
                    "this `if` has no `else`")
      .also(place(mistake), "expected `else` here")
      .note("an `if` is an expression, so it needs a value either way");
}

Diagnostic explain_split(const Mistake& mistake) {
  auto& split = static_cast<P::SplitContext&>(mistake.context());
  Words words{"over"};
  if (!split.axis) words = {"along"};
  if (split.axis && split.axis->In() && !split.Parts()) words = {"parts", "over"};
  return expected(mistake, quote(words.front()))
      .note("the form is `split GLOBS along AXIS [in N parts] over MESH_AXIS`")
      .suggest(mistake.text(), words);
}

Diagnostic explain_name(const Mistake& mistake) {
  if (is_reserved(mistake.type())) {
    return {mistake.span(), "`{}` is a reserved word, so it can't be a name", mistake.text()};
  }
  const size_t owner = static_cast<const Context&>(*mistake.context().parent).getRuleIndex();
  switch (owner) {
    case P::RuleEach: return expected(mistake, "the name of a module or a function");
    case P::RuleChain: return expected(mistake, "the name of an op");
    case P::RuleSplit: return expected(mistake, "the name of a mesh axis");
    default: return expected(mistake, "a name");
  }
}

Diagnostic explain_expression(const Mistake& mistake) {
  Diagnostic error = expected(mistake, "an expression");
  const bool continued = token_at(mistake, -1) &&
                         position_of(mistake.span(-1)).line < position_of(error.primary.span).line;
  if (!continued || !is_symbol(mistake.type(-1))) return error;
  return std::move(error).also(mistake.span(-1), "this continues the line");
}

Diagnostic explain_parameters(const Mistake& mistake) {
  if (mistake.context().children.empty()) {
    return expected(mistake, "`(` and the parameters").help("with no parameters, write `()`");
  }
  if (is_reserved(mistake.type()) &&
      (mistake.type(-1) == P::Comma || is_opener(mistake.type(-1)))) {
    return explain_name(mistake);
  }
  return explain_items(mistake, "list of parameters", "a parameter's name");
}

// For the rules whose braces hold lines.
Diagnostic explain_block(const Mistake& mistake) {
  Context& context = mistake.context();
  if (context.getToken(P::OpenBrace, 0)) {
    return mistake.rule() == P::RuleSequence ? explain_sequence(mistake) : explain_line(mistake);
  }
  if (mistake.rule() == P::RuleSettings) return explain_block_start(mistake);
  if (mistake.rule() == P::RuleTest && mistake.type(-1) == P::Test) {
    return expected(mistake, "the test's name, in double quotes");
  }
  Diagnostic error = expected(mistake, "`{`");
  if (mistake.type() != P::End || mistake.type(1) != P::OpenBrace) return error;
  return std::move(error).help("put the `{` on this line");
}

// One case for each rule in which the parser can stop.
Diagnostic explain_in_rule(const Mistake& mistake) {
  switch (mistake.rule()) {
    case P::RuleFile: return explain_line(mistake);
    case P::RuleLoneExpression: return expected(mistake, "the end of the expression");
    case P::RuleModuleDef:
    case P::RuleTest:
    case P::RuleSettings:
    case P::RuleRecompute:
    case P::RuleLayout:
    case P::RuleWith:
    case P::RuleSequence: return explain_block(mistake);
    case P::RuleBraces: return explain_sequence(mistake);
    case P::RuleLet: return expected(mistake, "`=` and a value");
    case P::RuleSetting: return explain_setting(mistake);
    case P::RuleImportFile: return expected(mistake, "a file's path, in double quotes");
    case P::RuleBody: return expected(mistake, "`=` or `{` to start the body");
    case P::RuleCount: return expected(mistake, "an integer");
    case P::RuleSplit: return explain_split(mistake);
    case P::RuleConditional: return explain_conditional(mistake);
    case P::RuleForClause: return expected(mistake, "`in`");
    case P::RuleField: return expected(mistake, "`:` and the field's value");
    case P::RuleName: return explain_name(mistake);
    case P::RuleWord: return expected(mistake, "a field's name");
    case P::RuleParameters: return explain_parameters(mistake);
    case P::RuleArguments: return explain_items(mistake, "call", "an argument");
    case P::RuleRecord: return explain_items(mistake, "record", "a field's name");
    case P::RuleGroup: return expected_closer(mistake, "`(`", false);
    case P::RuleList:
      if (mistake.context().getRuleContext<P::ForClauseContext>(0)) {
        return expected_closer(mistake, "comprehension", false)
            .suggest(mistake.text(), {"for", "if"});
      }
      return explain_items(mistake, "list", "an expression").suggest(mistake.text(), {"for"});
    case P::RuleExpr:
      if (mistake.context().getToken(P::OpenBracket, 0)) {
        return expected_closer(mistake, "index", false);
      }
      return explain_expression(mistake);
    default: return explain_expression(mistake);
  }
}

}  // namespace

size_t Mistake::type(int distance) const {
  const antlr4::Token* token = token_at(*this, distance);
  return token ? token->getType() : size_t{P::End};
}

Span Mistake::span(int distance) const {
  const antlr4::Token* token = token_at(*this, distance);
  return token ? span_of(source, *token, *token) : Span{};
}

bool Mistake::starts_line(int distance) const {
  return type(distance - 1) == P::End || type(distance - 1) == P::OpenBrace;
}

Diagnostic explain(const Mistake& mistake) {
  if (mistake.type() == P::OpenString) {
    const Span string = mistake.span();
    return Diagnostic({string.source, string.begin, string.begin + 1},
                      "this string is never closed")
        .help(R"(end it with `"` on the same line; a line break in a string is `\n`)");
  }
  if (mistake.type() != P::Stray) {
    if (auto error = explain_unclosed(mistake)) return *error;
  }
  if (auto error = explain_habit(mistake)) return *error;
  return explain_in_rule(mistake);
}

}  // namespace ppl::syntax
