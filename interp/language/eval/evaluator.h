#pragma once

#include <type_traits>
#include <utility>

#include "interp/language/eval/callable.h"
#include "interp/language/eval/globals.h"
#include "support/scoped.h"

namespace ppl {

class Tracer;
struct Program;

// What a `let`, a function or a module declares; null for any other statement.
const ast::Name* declared_name(const ast::Statement& statement);

// Evaluates expressions. Every mistake, and every excess, is a Diagnostic.
class Evaluator {
 public:
  // A few seconds' work. The schedule of a rank with 10,000 jobs takes a fortieth of it.
  static constexpr int64_t max_steps = 40'000'000;
  // Of expressions within calls, which is about a third as many calls.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  // AddressSanitizer's frames are large, and it can't clean up after a throw from below 64 MiB.
  // ThreadSanitizer records no more than 65,535 frames.
  static constexpr int max_depth = 7'000;
#else
  static constexpr int max_depth = 20'000;
#endif
  // What the thread that evaluates must have for that depth, with a wide margin.
  static constexpr size_t stack_bytes = size_t{512} << 20;

  Object evaluate(const ast::Expr& expr, const Env& env);
  Argument argument(const ast::Expr& expr, const Env& env, std::string_view name);

  // Extends `env` by a `let`, a function or a module.
  Env declare(const ast::Statement& statement, const Env& env);

  Object call(const Object& callee, Arguments arguments, const Span& span);
  Object call(const Object& callee, const ast::Call& syntax, const Span& span, const Env& env);
  Object call_with(const Object& callee, std::initializer_list<Object> arguments, const Span& span);
  Instance instantiate(const Object& type, Arguments arguments, const Span& span);

  // Counts work against the budget.
  void spend(int64_t steps, const Span& span);
  // Starts a new budget, until the result is destroyed.
  [[nodiscard]] Scoped<int64_t> fresh_budget() { return {steps_, 0}; }

  Globals globals;
  Tracer* tracer = nullptr;          // While a model's forward pass is traced.
  const Program* program = nullptr;  // The current one.
  std::map<std::pair<const Source*, uint32_t>, Quoted> strings;  // The user's, by their places.

 private:
  Object evaluate(const ast::Literal& literal, const Span& span, const Env& env);
  Object evaluate(const ast::Variable& variable, const Span& span, const Env& env);
  Object evaluate(const ast::List& list, const Span& span, const Env& env);
  Object evaluate(const ast::Comprehension& comprehension, const Span& span, const Env& env);
  Object evaluate(const ast::Record& record, const Span& span, const Env& env);
  Object evaluate(const ast::Unary& unary, const Span& span, const Env& env);
  Object evaluate(const ast::Binary& binary, const Span& span, const Env& env);
  Object evaluate(const ast::If& choice, const Span& span, const Env& env);
  Object evaluate(const ast::Call& call, const Span& span, const Env& env);
  Object evaluate(const ast::Field& field, const Span& span, const Env& env);
  Object evaluate(const ast::Index& index, const Span& span, const Env& env);
  Object evaluate(const ast::Function& function, const Span& span, const Env& env);
  Object evaluate(const ast::Sequence& sequence, const Span& span, const Env& env);
  Object evaluate(const ast::With& with, const Span& span, const Env& env);

  Diagnostic unknown_name(const std::string& name, const Span& span, const Env& env) const;
  void collect(const ast::Comprehension& comprehension, size_t clause, const Env& env, List& out);

  Object invoke(const Object& callee, Arguments arguments, const Span& span);
  Object invoke_closure(const Object& callee, Arguments arguments, const Span& span);
  Env bind_parameters(Env env, std::string_view title,
                      const std::vector<ast::Parameter>& parameters, Arguments& arguments,
                      const Span& span);

  int64_t steps_ = 0;
  int depth_ = 0;
};

}  // namespace ppl
