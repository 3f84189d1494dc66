#include "interp/language/eval/evaluator.h"

#include <algorithm>

#include "interp/language/eval/blocks.h"
#include "interp/language/eval/operators.h"
#include "interp/language/eval/settings.h"
#include "support/interrupt.h"
#include "support/overloaded.h"

namespace ppl {
namespace {

Closure close_over(const ast::Function& function, const Env& env, std::string_view title,
                   const Span& span) {
  Closure closure;
  closure.function = &function;
  closure.env = env;
  closure.title = title;
  closure.nest_over(env->nesting, span);
  return closure;
}

}  // namespace

const ast::Name* declared_name(const ast::Statement& statement) {
  if (const auto* let = std::get_if<ast::Let>(&statement.node)) return &let->name;
  if (const auto* function = std::get_if<ast::Function>(&statement.node)) return &function->name;
  if (const auto* module = std::get_if<ast::Module>(&statement.node)) return &module->name;
  return nullptr;
}

Env extend(Env outer, std::string_view name, Object value) {
  const int nesting = std::max(outer->nesting, value.boxed() ? value.boxed()->nesting : 0);
  const FileScope* file = outer->file;
  return std::make_shared<const Binding>(
      Binding{name, std::move(value), std::move(outer), file, nesting});
}

void Evaluator::spend(int64_t steps, const Span& span) {
  check_interrupt();
  if ((steps_ += steps) <= max_steps) return;
  throw Diagnostic(span, "this takes too long to evaluate: more than {} steps", max_steps);
}

Object Evaluator::evaluate(const ast::Expr& expr, const Env& env) {
  spend(1, expr.span);
  if (depth_ == max_depth) {
    throw Diagnostic(expr.span, "the recursion is too deep: evaluation nests more than {} levels",
                     max_depth)
        .help("check that it has a case that ends it, or use `fold`");
  }
  const Scoped deeper(depth_, depth_ + 1);
  return std::visit([&](const auto& node) { return evaluate(node, expr.span, env); }, expr.node);
}

Argument Evaluator::argument(const ast::Expr& expr, const Env& env, std::string_view name) {
  return {evaluate(expr, env), &expr.span, name};
}

Env Evaluator::declare(const ast::Statement& statement, const Env& env) {
  const std::string& name = declared_name(statement)->text;
  if (const auto* module = std::get_if<ast::Module>(&statement.node)) {
    ModuleType type;
    type.module = module;
    type.env = env;
    type.nest_over(env->nesting, module->name.span);
    return extend(env, name, type);
  }
  const auto* let = std::get_if<ast::Let>(&statement.node);
  const auto* function = std::get_if<ast::Function>(&statement.node);
  if (let) function = std::get_if<ast::Function>(&let->value->node);
  return extend(
      env, name,
      function ? close_over(*function, env, name, statement.span) : evaluate(*let->value, env));
}

Object Evaluator::evaluate(const ast::Literal& literal, const Span& span, const Env& /*env*/) {
  return std::visit(
      Overloaded{
          [](std::monostate) { return Object(); },
          [&](const std::string& text) {
            spend(std::ssize(text) / 8, span);
            if (span.source->in_stdlib) return Object(Text(text, span.source));
            const auto entry =
                strings.try_emplace({span.source.get(), span.begin}, Quoted{span}).first;
            return Object(Text(text, span.source, &entry->second));
          },
          [](auto value) { return Object(value); },
      },
      literal.value);
}

Object Evaluator::evaluate(const ast::Variable& variable, const Span& span, const Env& env) {
  int64_t passed = 0;
  for (const Binding* binding = env.get(); binding; binding = binding->outer.get(), ++passed) {
    if (binding->name != variable.name) continue;
    spend(passed / 64, span);
    return binding->value;
  }
  spend(passed / 64, span);
  const Names& own = env->file->declarations;
  const auto declared = own.find(variable.name);
  // The file's own hides stdlib's, even before it exists.
  const Object* found = declared != own.end() ? &declared->second : globals.find(variable.name);
  if (found && !found->is_none()) return *found;
  throw unknown_name(variable.name, span, env);
}

Diagnostic Evaluator::unknown_name(const std::string& name, const Span& span,
                                   const Env& env) const {
  for (const ast::Statement& statement : env->file->file->statements) {
    const ast::Name* later = declared_name(statement);
    if (later && later->text == name && later->span.source == span.source &&
        later->span.begin > span.begin) {
      return Diagnostic(span, "`{}` is needed before its definition", name)
          .also(later->span, "defined here")
          .help("move the definition up");
    }
  }
  std::vector<std::string> known;
  for (const Binding* binding = env.get(); binding->outer; binding = binding->outer.get()) {
    known.emplace_back(binding->name);
  }
  for (const auto& entry : env->file->declarations) known.push_back(entry.first);
  std::ranges::move(globals.names(), std::back_inserter(known));
  known.insert(known.end(), {"true", "false", "none"});
  Diagnostic unknown =
      Diagnostic(span, "unknown name `{}`", name).label("not defined here").suggest(name, known);
  if (span.source->name != "--set") return unknown;
  return std::move(unknown).note(
      "text needs quotes that the shell leaves, as in `--set 'NAME=\"text\"'`");
}

Object Evaluator::evaluate(const ast::List& list, const Span& span, const Env& env) {
  List out;
  for (const ast::ExprPtr& item : list.items) out.add(evaluate(*item, env), span);
  return out;
}

Object Evaluator::evaluate(const ast::Comprehension& comprehension, const Span& /*span*/,
                           const Env& env) {
  List out;
  collect(comprehension, 0, env, out);
  return out;
}

void Evaluator::collect(const ast::Comprehension& comprehension, size_t clause, const Env& env,
                        List& out) {
  if (clause == comprehension.clauses.size()) {
    out.add(evaluate(*comprehension.item, env), comprehension.item->span);
    return;
  }
  const Scoped deeper(depth_, std::min(depth_ + 1, max_depth));
  const auto& [name, expr] = comprehension.clauses[clause];
  const Argument value = argument(*expr, env, name ? "for" : "if");
  if (!name) {
    if (value.flag()) collect(comprehension, clause + 1, env, out);
    return;
  }
  for (const Object& item : value.as<List>().items) {
    collect(comprehension, clause + 1, extend(env, name->text, item), out);
  }
}

Object Evaluator::evaluate(const ast::Record& record, const Span& span, const Env& env) {
  Record out;
  for (const ast::Entry& entry : record.entries)
    out.add(entry.name.text, evaluate(*entry.value, env), span);
  return out;
}

Object Evaluator::evaluate(const ast::Unary& unary, const Span& span, const Env& env) {
  if (unary.op == ast::Prefix::logical_not) return !argument(*unary.operand, env, "not").flag();
  return negate(*this, argument(*unary.operand, env, "-"), span);
}

Object Evaluator::evaluate(const ast::Binary& binary, const Span& /*span*/, const Env& env) {
  const std::string_view symbol = binary.op_span.text();
  const Argument left = argument(*binary.left, env, symbol);
  if (binary.op == ast::Infix::logical_and)
    return left.flag() && argument(*binary.right, env, symbol).flag();
  if (binary.op == ast::Infix::logical_or)
    return left.flag() || argument(*binary.right, env, symbol).flag();
  return operate(*this, binary.op, left, argument(*binary.right, env, symbol), binary.op_span);
}

Object Evaluator::evaluate(const ast::If& choice, const Span& /*span*/, const Env& env) {
  return evaluate(argument(*choice.condition, env, "if").flag() ? *choice.then : *choice.otherwise,
                  env);
}

Object Evaluator::evaluate(const ast::Call& call, const Span& span, const Env& env) {
  return this->call(evaluate(*call.callee, env), call, span, env);
}

Object Evaluator::call(const Object& callee, const ast::Call& syntax, const Span& span,
                       const Env& env) {
  const auto* builtin = callee.as<Builtin>();
  Arguments arguments;
  arguments.reserve(syntax.arguments.size());
  for (const auto& [name, value] : syntax.arguments) {
    const ast::Expr& expr = *value;
    const bool deferred = builtin && builtin->defers_first &&
                          (name ? name->text == builtin->parameters[0] : arguments.empty());
    arguments.push_back({deferred
                             ? Builtin("", {}, [&](const Call&) { return evaluate(expr, env); })
                             : evaluate(expr, env),
                         &expr.span, name ? std::string_view(name->text) : ""});
  }
  return call(callee, std::move(arguments), span);
}

Object Evaluator::evaluate(const ast::Field& field, const Span& /*span*/, const Env& env) {
  return field_of(*this, evaluate(*field.object, env), field.name.text, field.name.span);
}

Object Evaluator::evaluate(const ast::Index& index, const Span& /*span*/, const Env& env) {
  const Argument object = argument(*index.object, env, "[]");
  return item_of(*this, object, argument(*index.index, env, "[]"));
}

Object Evaluator::evaluate(const ast::Function& function, const Span& span, const Env& env) {
  return close_over(function, env, "", span);
}

Object Evaluator::evaluate(const ast::Sequence& sequence, const Span& /*span*/, const Env& env) {
  Env inner = env;
  for (const ast::Statement& statement : sequence.statements) inner = declare(statement, inner);
  return evaluate(*sequence.result, inner);
}

Object Evaluator::evaluate(const ast::With& with, const Span& span, const Env& env) {
  Opaque<Program> blocks({});
  for (const ast::Statement& block : with.blocks) apply_block(*this, block, env, blocks.value);
  blocks.nest_over(env->nesting, span);
  return blocks;
}

}  // namespace ppl
