#include "interp/language/syntax/build_ast.h"

#include <map>

#include "interp/language/syntax/lexer.h"
#include "interp/language/syntax/limits.h"
#include "interp/language/syntax/literals.h"

namespace ppl::syntax {
namespace {

using P = PplParser;
using Context = antlr4::ParserRuleContext;

ast::Infix infix_of(size_t type) {
  switch (type) {
    case P::Power: return ast::Infix::power;
    case P::Times: return ast::Infix::multiply;
    case P::Divide: return ast::Infix::divide;
    case P::FloorDivide: return ast::Infix::floor_divide;
    case P::Modulo: return ast::Infix::modulo;
    case P::Plus: return ast::Infix::add;
    case P::Minus: return ast::Infix::subtract;
    case P::Range: return ast::Infix::range;
    case P::Equal: return ast::Infix::equal;
    case P::NotEqual: return ast::Infix::not_equal;
    case P::Less: return ast::Infix::less;
    case P::LessEqual: return ast::Infix::less_equal;
    case P::Greater: return ast::Infix::greater;
    case P::GreaterEqual: return ast::Infix::greater_equal;
    case P::In: return ast::Infix::in;
    case P::And: return ast::Infix::logical_and;
    case P::Or: return ast::Infix::logical_or;
    default: throw InternalError("token type {} is not an infix operator", type);
  }
}

size_t operator_of(const P::ExprContext& expr) { return expr.op ? expr.op->getType() : 0; }

bool compares(const P::ExprContext& expr) {
  const size_t type = operator_of(expr);
  return type == P::In || (type >= P::Equal && type <= P::GreaterEqual);
}

// For a rule whose alternatives are each one rule.
Context& only_child(Context& context) { return static_cast<Context&>(*context.children.front()); }

// Refuses a name's second use among a record's fields, or a list's parameters or arguments.
class DistinctNames {
 public:
  explicit DistinctNames(std::string_view kind) : kind_(kind) {}

  ast::Name add(ast::Name name) {
    const auto [first, added] = seen_.emplace(name.text, name.span);
    if (added) return name;
    throw Diagnostic(name.span, "the {} {} appears twice", kind_, quote(name.text))
        .also(first->second, "first here");
  }

 private:
  std::string_view kind_;
  std::map<std::string, Span> seen_;
};

class Builder {
 public:
  explicit Builder(SourcePtr source) : source_(std::move(source)) {}

  template <typename Rule>
  std::vector<ast::Statement> statements(const std::vector<Rule*>& contexts) {
    std::vector<ast::Statement> result;
    result.reserve(contexts.size());
    for (Rule* context : contexts) result.push_back(statement(*context));
    return result;
  }

  // Takes a context of any rule that stands for an expression.
  ast::ExprPtr expression(Context& context) {
    switch (context.getRuleIndex()) {
      case P::RuleExpr:
        if (auto& expr = static_cast<P::ExprContext&>(context); expr.left || expr.op) break;
        return expression(only_child(context));
      case P::RulePrimary:
        if (dynamic_cast<Context*>(context.children.front()) == nullptr) break;
        return expression(only_child(context));
      case P::RuleBraces: return expression(only_child(context));
      case P::RuleGroup: return expression(*static_cast<P::GroupContext&>(context).expr());
      case P::RuleBody: return expression(static_cast<Context&>(*context.children.back()));
      default: break;
    }
    if (++depth_ > max_tree_depth) throw tree_too_deep(span(*context.start));
    auto result = std::make_unique<ast::Expr>();
    result->span = span(context);
    result->node = context.getRuleIndex() == P::RuleExpr
                       ? operation(static_cast<P::ExprContext&>(context))
                       : operand(context);
    --depth_;
    return result;
  }

 private:
  using Node = decltype(ast::Expr::node);
  using StatementNode = decltype(ast::Statement::node);

  Span span(const antlr4::Token& token) const { return span_of(source_, token, token); }
  Span span(const Context& context) const {
    return span_of(source_, *context.start, *context.stop);
  }
  Span span(antlr4::tree::TerminalNode* terminal) const { return span(*terminal->getSymbol()); }

  // The word that a context starts with.
  ast::Name name(const Context& context) const {
    Span word = span(*context.start);
    return {std::string(word.text()), word};
  }

  ast::ExprPtr optional_expression(Context* context) {
    return context ? expression(*context) : nullptr;
  }

  // Expressions. A chain recurses through `operation` up to max_tree_depth times, so what needs a
  // large stack frame is not inlined into it.

  [[gnu::noinline]] Node operand(Context& context) {
    switch (context.getRuleIndex()) {
      case P::RulePrimary: return literal(*context.start);
      case P::RuleName: return variable(context);
      case P::RuleList: return list(static_cast<P::ListContext&>(context));
      case P::RuleRecord: return record(static_cast<P::RecordContext&>(context));
      case P::RuleSequence: return sequence(static_cast<P::SequenceContext&>(context));
      case P::RuleConditional: return conditional(context);
      case P::RuleLambda:
        return function({"", span(*context.start)}, static_cast<P::LambdaContext&>(context));
      case P::RuleWith: return ast::With{statements(static_cast<P::WithContext&>(context).block())};
      default: throw InternalError("rule {} is not an expression", context.getRuleIndex());
    }
  }

  ast::Literal literal(const antlr4::Token& token) const {
    switch (token.getType()) {
      case P::Integer: return {integer_value(span(token))};
      case P::Float: return {float_value(span(token))};
      case P::Size: return {size_value(span(token))};
      case P::String: return {string_value(span(token))};
      case P::True: return {true};
      case P::False: return {false};
      default: return {};
    }
  }

  ast::Variable variable(const Context& context) {
    ast::Name word = name(context);
    if (mentions_) mentions_->push_back(word);
    return {std::move(word.text)};
  }

  Node operation(P::ExprContext& expr) {
    if (!expr.left) {
      const auto op = operator_of(expr) == P::Not ? ast::Prefix::logical_not : ast::Prefix::negate;
      return ast::Unary{op, expression(*expr.right)};
    }
    ast::ExprPtr left = expression(*expr.left);
    if (!expr.op) return ast::Call{std::move(left), arguments(*expr.arguments())};
    if (operator_of(expr) == P::Dot) return ast::Field{std::move(left), name(*expr.word())};
    if (operator_of(expr) == P::OpenBracket) {
      return ast::Index{std::move(left), expression(*expr.right)};
    }
    refuse_chain(expr);
    return ast::Binary{infix_of(operator_of(expr)), span(*expr.op), std::move(left),
                       expression(*expr.right)};
  }

  [[gnu::noinline]] void refuse_chain(const P::ExprContext& expr) const {
    if (compares(expr) && compares(*expr.left)) {
      throw Diagnostic(span(*expr.op), "comparisons don't chain")
          .also(span(*expr.left->op), "the first comparison")
          .help("join them with `and`, as in `a < b and b < c`");
    }
    if (operator_of(expr) == P::Range && operator_of(*expr.left) == P::Range) {
      throw Diagnostic(span(*expr.op), "a range has only a start and an end")
          .help("for a stride, write `[2 * i for i in 0..n]`");
    }
  }

  [[gnu::noinline]] std::vector<ast::Argument> arguments(P::ArgumentsContext& context) {
    std::vector<ast::Argument> result;
    DistinctNames names("argument");
    for (P::ArgumentContext* argument : context.argument()) {
      std::optional<ast::Name> label;
      if (argument->name()) {
        label = names.add(name(*argument));
      } else if (!result.empty() && result.back().name) {
        throw Diagnostic(span(*argument), "an argument without a name follows a named one")
            .also(result.back().name->span, "named here")
            .help("name it too, or move it before the named arguments");
      }
      result.push_back({std::move(label), expression(*argument->expr())});
    }
    return result;
  }

  Node list(P::ListContext& context) {
    ast::List list;
    for (P::ExprContext* item : context.expr()) list.items.push_back(expression(*item));
    std::vector<ast::Clause> clauses;
    for (antlr4::tree::ParseTree* child : context.children) {
      if (auto* loop = dynamic_cast<P::ForClauseContext*>(child)) {
        clauses.push_back({name(*loop->name()), expression(*loop->expr())});
      } else if (auto* filter = dynamic_cast<P::IfClauseContext*>(child)) {
        clauses.push_back({std::nullopt, expression(*filter->expr())});
      }
      // Each clause is a loop or a branch inside the one before it.
      if (clauses.size() > max_nesting) throw nested_too_deeply(clauses.back().expr->span);
    }
    if (clauses.empty()) return list;
    return ast::Comprehension{std::move(list.items.front()), std::move(clauses)};
  }

  ast::Record record(P::RecordContext& context) {
    ast::Record record;
    DistinctNames names("field");
    for (P::FieldContext* field : context.field()) {
      ast::Name key = name(*field);
      if (field->String()) key.text = string_value(key.span);
      record.entries.push_back({names.add(std::move(key)), expression(*field->expr())});
    }
    return record;
  }

  ast::Sequence sequence(P::SequenceContext& context) {
    return {statements(context.definition()), expression(*context.expr())};
  }

  ast::If conditional(Context& context) {
    const std::vector<Context*> parts = context.getRuleContexts<Context>();
    return {expression(*parts[0]), expression(*parts[1]), expression(*parts[2])};
  }

  template <typename Rule>
  ast::Function function(ast::Name name, Rule& context) {
    return {std::move(name), parameters(*context.parameters()), expression(*context.body())};
  }

  std::vector<ast::Parameter> parameters(P::ParametersContext& context) {
    std::vector<ast::Parameter> result;
    DistinctNames names("parameter");
    for (P::ParameterContext* parameter : context.parameter()) {
      result.push_back({names.add(name(*parameter)), optional_expression(parameter->expr())});
    }
    return result;
  }

  // Statements

  ast::Statement statement(Context& context) { return {span(context), statement_node(context)}; }

  StatementNode statement_node(Context& context) {
    switch (context.getRuleIndex()) {
      case P::RuleLet: {
        auto& let = static_cast<P::LetContext&>(context);
        return ast::Let{name(*let.name()), expression(*let.expr())};
      }
      case P::RuleFunction: {
        auto& named = static_cast<P::FunctionContext&>(context);
        return function(name(*named.name()), named);
      }
      case P::RuleTest: {
        auto& test = static_cast<P::TestContext&>(context);
        return ast::Test{string_value(span(test.String())), statements(test.step())};
      }
      case P::RuleImportFile: return ast::Import{string_value(span(*context.stop))};
      case P::RuleModel:
        return ast::Model{expression(*static_cast<P::ModelContext&>(context).expr())};
      case P::RuleExpect:
        return ast::Expect{expression(*static_cast<P::ExpectContext&>(context).expr())};
      case P::RuleModuleDef: return module_def(static_cast<P::ModuleDefContext&>(context));
      case P::RuleSettings: return settings(static_cast<P::SettingsContext&>(context));
      case P::RuleRecompute: return recompute(static_cast<P::RecomputeContext&>(context));
      case P::RuleLayout: return layout(static_cast<P::LayoutContext&>(context));
      default: return statement_node(only_child(context));
    }
  }

  ast::Module module_def(P::ModuleDefContext& context) {
    ast::Module result{name(*context.name()), parameters(*context.parameters())};
    for (P::MemberContext* member : context.member()) {
      if (!member->forward()) {
        result.members.push_back(statement(*member));
      } else if (result.forward.body) {
        throw Diagnostic(span(*member->start), "module {} has a second `forward`",
                         quote(result.name.text))
            .also(result.forward.name.span, "first here");
      } else {
        result.forward = function(name(*member), *member->forward());
      }
    }
    if (!result.forward.body) {
      throw Diagnostic(result.name.span, "module {} has no `forward`", quote(result.name.text))
          .help("say what it computes, as in `forward(x) = ...`");
    }
    return result;
  }

  ast::Settings settings(P::SettingsContext& context) {
    ast::Settings result{name(context)};
    for (P::SettingContext* setting : context.setting()) {
      result.entries.push_back({name(*setting), expression(*setting->expr())});
    }
    return result;
  }

  ast::Recompute recompute(P::RecomputeContext& context) {
    ast::Recompute result;
    for (P::RecomputeRuleContext* rule : context.recomputeRule()) {
      const auto owner = std::ranges::find(result.rules.rbegin(), result.rules.rend(), false,
                                           &ast::Each::offloads);
      if (rule->each()) {
        result.rules.push_back(each(*rule->each()));
      } else if (rule->Fit()) {
        result.fit = span(*rule);
      } else if (owner == result.rules.rend()) {
        throw Diagnostic(span(*rule->start), "this `keep` has no `each` above it")
            .note("a `keep` exempts ops from the `each` above it")
            .help("first say what to recompute, as in `each decoder_layer`");
      } else {
        owner->keeps.push_back(keep(*rule->keep()));
      }
    }
    return result;
  }

  ast::Each each(P::EachContext& context) {
    ast::Each result{span(context), name(*context.name())};
    result.offloads = context.Offload() != nullptr;
    std::vector<ast::Name>* outer = std::exchange(mentions_, &result.variables);
    result.condition = optional_expression(context.expr());
    mentions_ = outer;
    if (outer) outer->insert(outer->end(), result.variables.begin(), result.variables.end());
    return result;
  }

  ast::Keep keep(P::KeepContext& context) {
    return {span(context), count(context.count()), chain(context.ops), chain(context.after),
            chain(context.before)};
  }

  ast::ExprPtr count(P::CountContext* context) {
    if (!context) return nullptr;
    if (context->group()) return expression(*context->group());
    const int64_t magnitude = integer_value(span(*context->stop));
    auto result = std::make_unique<ast::Expr>();
    result->span = span(*context);
    result->node = ast::Literal{context->Minus() ? -magnitude : magnitude};
    return result;
  }

  std::vector<ast::Name> chain(P::ChainContext* context) const {
    std::vector<ast::Name> ops;
    if (!context) return ops;
    for (P::NameContext* op : context->name()) ops.push_back(name(*op));
    return ops;
  }

  ast::Layout layout(P::LayoutContext& context) {
    ast::Layout result;
    for (P::SplitContext* rule : context.split()) result.rules.push_back(split(*rule));
    return result;
  }

  ast::Split split(P::SplitContext& context) {
    const P::ExprContext& axis = *context.axis;
    const bool has_parts = operator_of(axis) == P::In;
    if (has_parts && !context.Parts()) {
      throw Diagnostic(span(context.Over()), "expected `parts`, found `over`")
          .help("write `along AXIS in N parts`");
    }
    if (!has_parts && context.Parts()) {
      throw Diagnostic(span(context.Parts()), "expected `in` and a count before `parts`")
          .help("write `along AXIS in N parts`, with parentheses round an AXIS that uses `if`");
    }
    ast::Split result;
    for (P::ExprContext* glob : context.globs) result.globs.push_back(expression(*glob));
    result.axis = expression(has_parts ? *axis.left : *context.axis);
    if (has_parts) result.parts = expression(*axis.right);
    result.mesh_axis = name(*context.name());
    return result;
  }

  SourcePtr source_;
  int depth_ = 0;
  std::vector<ast::Name>* mentions_ = nullptr;  // Collects variables, inside a `where`.
};

}  // namespace

ast::File build_file(const SourcePtr& source, PplParser::FileContext& file) {
  return {source, Builder(source).statements(file.statement())};
}

ast::ExprPtr build_expression(const SourcePtr& source, PplParser::ExprContext& expr) {
  return Builder(source).expression(expr);
}

}  // namespace ppl::syntax
