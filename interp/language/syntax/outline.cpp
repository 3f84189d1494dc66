#include "interp/language/syntax/build_ast.h"
#include "interp/language/syntax/lexer.h"

namespace ppl::syntax {
namespace {

using Kind = Outline::Kind;
using P = PplParser;

Kind kind_of(const P::ExprContext& expr) {
  if (!expr.op) return Kind::other;
  switch (expr.op->getType()) {
    case Lexer::OpenBracket: return Kind::index;
    case Lexer::Dot:
    case Lexer::Range: return Kind::tight;
    case Lexer::Minus: return expr.left ? Kind::binary : Kind::tight;
    case Lexer::Not: return Kind::other;
    default: return Kind::binary;
  }
}

Kind kind_of(const antlr4::ParserRuleContext& rule) {
  switch (rule.getRuleIndex()) {
    case P::RuleFile: return Kind::file;
    case P::RuleModuleDef:
    case P::RuleTest:
    case P::RuleSettings:
    case P::RuleRecompute:
    case P::RuleLayout:
    case P::RuleSequence:
    case P::RuleWith: return Kind::block;
    case P::RuleRecord: return Kind::record;
    case P::RuleList: return Kind::list;
    case P::RuleGroup: return Kind::group;
    case P::RuleArguments:
    case P::RuleParameters: return Kind::arguments;
    case P::RuleCount: return Kind::tight;
    case P::RuleConditional: return Kind::conditional;
    case P::RuleExpr: return kind_of(static_cast<const P::ExprContext&>(rule));
    default: return Kind::other;
  }
}

void add(Outline& outline, antlr4::tree::ParseTree& tree, int32_t parent) {
  const auto next = static_cast<int32_t>(outline.tokens.size());
  if (auto* leaf = dynamic_cast<antlr4::tree::TerminalNode*>(&tree)) {
    const antlr4::Token& token = *leaf->getSymbol();
    if (token.getType() == Lexer::End || token.getType() == Lexer::EOF) return;
    if (is_opener(token.getType())) outline.nodes[parent].opener = next;
    outline.tokens.push_back({span_of(outline.source, token, token).text(), parent});
    return;
  }
  // A word is a token of the rule that uses it.
  if (tree.children.size() > 1 || parent < 0) {
    outline.nodes.push_back({kind_of(static_cast<antlr4::ParserRuleContext&>(tree)), parent, next});
    parent = static_cast<int32_t>(outline.nodes.size()) - 1;
  }
  for (antlr4::tree::ParseTree* child : tree.children) add(outline, *child, parent);
}

}  // namespace

Outline build_outline(const SourcePtr& source, PplParser::FileContext& file) {
  Outline outline{.source = source};
  add(outline, file, -1);
  return outline;
}

}  // namespace ppl::syntax
