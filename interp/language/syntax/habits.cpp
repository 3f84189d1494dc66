#include <array>

#include "interp/language/syntax/explain.h"
#include "interp/language/syntax/lexer.h"
#include "interp/language/syntax/literals.h"
#include "support/text.h"

namespace ppl::syntax {
namespace {

using P = PplParser;
using Explanation = std::optional<Diagnostic>;

// How another language spells something, and how ppl does.
struct Spelling {
  std::string_view theirs;
  std::string_view ours;
};

constexpr std::array<Spelling, 13> symbols{{{"&&", "and"},
                                            {"&", "and"},
                                            {"||", "or"},
                                            {"|", "or"},
                                            {"!", "not "},
                                            {"^", "**"},
                                            {"“", "\""},
                                            {"”", "\""},
                                            {"−", "-"},
                                            {"–", "-"},
                                            {"×", "*"},
                                            {"，", ","},
                                            {"→", "->"}}};

constexpr std::array<Spelling, 8> keywords{{{"def", "fn"},
                                            {"func", "fn"},
                                            {"function", "fn"},
                                            {"var", "let"},
                                            {"val", "let"},
                                            {"const", "let"},
                                            {"class", "module"},
                                            {"assert", "expect"}}};

Diagnostic respell(Diagnostic error, std::string_view ours) {
  const Span span = error.primary.span;
  return std::move(error)
      .help(fmt::format("write `{}`", ours.substr(0, ours.find_last_not_of(' ') + 1)))
      .replace(span, std::string(ours));
}

bool ends_operand(size_t type) {
  return is_name(type) || is_closer(type) || (type >= P::Integer && type <= P::String) ||
         type == P::True || type == P::False || type == P::None;
}

Diagnostic stray_character(const Mistake& mistake) {
  const std::string_view text = mistake.text();
  if (text.starts_with('\'')) {
    Diagnostic error(mistake.span(), "strings are written in double quotes");
    if (text.size() == 1 || text.find('"') != std::string_view::npos) return error;
    return std::move(error)
        .help("write `\"`")
        .replace(mistake.span(), fmt::format("\"{}\"", text.substr(1, text.size() - 2)));
  }
  const uint32_t code = text::decode(text).code;
  Diagnostic error(mistake.span(), "unexpected `{}`", text);
  if (text::is_control(code)) {
    error.headline = fmt::format("unexpected invisible character U+{:04X}", code);
  } else if (code >= 0x80) {
    error.headline += fmt::format(" (U+{:04X})", code);
  }
  for (const auto& [theirs, ours] : symbols) {
    if (text == theirs) return respell(std::move(error), ours);
  }
  if (text == "\u00A0" || text == "\u3000") error.advice = "write an ordinary space";
  if (text == "?") error.advice = "write `if condition then a else b`";
  if (text == "@") error.advice = "write `matmul(a, b)`";
  if (text == "\\") error.advice = "a line continues by itself after an operator or inside `()`";
  return error;
}

Explanation foreign_word(const Mistake& mistake) {
  if (mistake.text() == "elif") {
    return respell(Diagnostic(mistake.span(), "ppl has no `elif`"), "else if");
  }
  if (mistake.type(-1) != P::Name || mistake.type() == P::Assign || mistake.type() == P::Colon) {
    return std::nullopt;
  }
  const std::string_view word = mistake.text(-1);
  Diagnostic error(mistake.span(-1), "ppl has no `{}`", word);
  if (word == "return") {
    return std::move(error)
        .help("a block's value is its last expression")
        .replace({mistake.source, mistake.span(-1).begin, mistake.span().begin}, "");
  }
  if (word == "lambda") return std::move(error).help("write `fn(x) = ...`");
  for (const auto& [theirs, ours] : keywords) {
    if (word == theirs && mistake.starts_line(-1)) return respell(std::move(error), ours);
  }
  return std::nullopt;
}

Diagnostic missing_let(const Span& name) {
  return Diagnostic(name, "expected `let` before {}", quote(name.text()))
      .help("names are bound with `let`, and never assigned")
      .replace({name.source, name.begin, name.begin}, "let ");
}

Diagnostic fat_arrow(const Mistake& mistake, int distance) {
  const Span arrow{mistake.source, mistake.span(distance).begin, mistake.span(distance + 1).end};
  return Diagnostic(arrow, "ppl has no `=>`").help("write `fn(x) = ...`");
}

// Whether the parser is in the braces of `model { ... }`.
bool in_model_braces(const Mistake& mistake) {
  return mistake.type(-2) == P::OpenBrace && mistake.type(-3) == P::Model &&
         mistake.starts_line(-3);
}

Explanation misplaced_assign(const Mistake& mistake) {
  const size_t rule = mistake.rule();
  if (rule == P::RuleField) {
    return respell(Diagnostic(mistake.span(), "a record's field is written `name: value`"), ":");
  }
  if (mistake.type(-1) == P::Model && mistake.starts_line(-1) && rule == P::RuleExpr) {
    return Diagnostic(mistake.span(), "`model` takes no `=`")
        .help("write the model right after it")
        .replace({mistake.source, mistake.span(-1).end, mistake.span().end}, "");
  }
  if (in_model_braces(mistake)) {
    return Diagnostic(mistake.span(-3), "`model` is not a block of settings")
        .help("call a module, as in `model llama(layers = 8, ...)`");
  }
  if (is_name(mistake.type(-1)) && mistake.starts_line(-1)) {
    if (rule == P::RuleBraces) {
      return missing_let(mistake.span(-1)).note("a record's field is written `name: value`");
    }
    const bool at_top_level = rule == P::RuleSettings &&
                              dynamic_cast<P::StatementContext*>(mistake.context().parent->parent);
    if (at_top_level || rule == P::RuleSequence) return missing_let(mistake.span(-1));
    return std::nullopt;
  }
  if (mistake.type(1) == P::Greater) return fat_arrow(mistake, 0);
  const bool after_expression =
      rule != P::RuleParameters && rule != P::RuleName && rule != P::RuleForClause;
  if (after_expression && ends_operand(mistake.type(-1))) {
    return respell(Diagnostic(mistake.span(), "`=` does not compare"), "==");
  }
  return std::nullopt;
}

Explanation misplaced_colon(const Mistake& mistake) {
  const size_t rule = mistake.rule();
  const bool after_name = is_name(mistake.type(-1));
  if (rule == P::RuleSetting || (rule == P::RuleArguments && after_name)) {
    const auto* what = rule == P::RuleSetting ? "a setting" : "a named argument";
    return Diagnostic(mistake.span(), "{} is written `name = value`", what)
        .help("write `=`")
        .replace({mistake.source, mistake.span(-1).end, mistake.span().end}, " =");
  }
  if ((rule == P::RuleParameters || rule == P::RuleLet) && after_name) {
    return Diagnostic(mistake.span(), "ppl has no type annotations");
  }
  return std::nullopt;
}

// At the start of a line, where no operator can stand.
Explanation leading_operator(const Mistake& mistake) {
  if (mistake.type() == P::FloorDivide ||
      (mistake.type() == P::Divide && mistake.type(1) == P::Times)) {
    const Span opener{mistake.source, mistake.span().begin, mistake.span().begin + 2};
    return respell(Diagnostic(opener, "a comment starts with `#`"), "#");
  }
  const size_t type = mistake.type();
  const bool is_operator = type == P::And || type == P::Or || (is_symbol(type) && type != P::Colon);
  if (!is_operator || mistake.text(-1) != "\n") return std::nullopt;
  return Diagnostic(mistake.span(), "a line can't start with `{}`", mistake.text())
      .help("to continue a line, put it at the end of the line above");
}

}  // namespace

Explanation explain_habit(const Mistake& mistake) {
  const size_t type = mistake.type();
  const size_t previous = mistake.type(-1);
  if (type == P::Stray) return stray_character(mistake);
  if (auto error = foreign_word(mistake)) return error;
  if (mistake.starts_line()) {
    if (type == P::For) {
      return Diagnostic(mistake.span(), "ppl has no `for` statement")
          .help("write a comprehension, as in `[f(x) for x in xs]`, or use `fold`");
    }
    if (auto error = leading_operator(mistake)) return error;
    if (is_name(type) && mistake.type(1) == P::Assign &&
        (mistake.rule() == P::RuleTest || mistake.rule() == P::RuleModuleDef)) {
      return missing_let(mistake.span());
    }
    return std::nullopt;
  }
  if (type == P::Assign) return misplaced_assign(mistake);
  if (type == P::Greater && previous == P::Assign) return fat_arrow(mistake, -1);
  if (type == P::Colon) return misplaced_colon(mistake);
  if (type == P::Dot && mistake.rule() == P::RuleSettings && mistake.type(2) == P::Assign) {
    return Diagnostic(mistake.span(), "in a program, a setting stands inside its block")
        .help(fmt::format("write `{} {{ {} = ... }}`", mistake.text(-1), mistake.text(1)));
  }
  if (type == P::If && ends_operand(previous) && mistake.rule() != P::RuleRecompute) {
    return Diagnostic(mistake.span(), "`if` comes before the values that it chooses between")
        .help("write `if condition then a else b`");
  }
  if (type == P::Not && mistake.type(1) == P::In) {
    return Diagnostic({mistake.source, mistake.span().begin, mistake.span(1).end},
                      "ppl has no `not in`")
        .help("write `not (x in xs)`");
  }
  if ((previous == P::Integer || previous == P::Float) && is_unit(mistake.text())) {
    return Diagnostic(mistake.span(), "a unit follows its number with no space")
        .help("join them")
        .replace({mistake.source, mistake.span(-1).end, mistake.span().begin}, "");
  }
  if (previous == P::Dot && mistake.type(-2) == P::Integer) {
    return Diagnostic(mistake.span(-1), "expected a digit after the decimal point")
        .help("add a 0")
        .replace(mistake.span(-1), ".0");
  }
  return std::nullopt;
}

}  // namespace ppl::syntax
