#include "interp/tools/testing/expect.h"

#include <algorithm>
#include <cmath>

#include "interp/language/eval/operators.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

// Why a condition has its value.
struct Verdict {
  bool holds = false;
  Span span;  // Of the part that decided.
  std::vector<std::string> notes;
};

std::vector<std::string> both_sides(const Object& a, const Object& b) {
  constexpr size_t shown = 400;
  return {"left:  " + describe(a, shown), "right: " + describe(b, shown)};
}

// As in `80GiB`.
bool is_size(const ast::Expr& expression) {
  return std::holds_alternative<ast::Literal>(expression.node) &&
         expression.span.text().ends_with('B');
}

std::string describe_size(const Object& bytes) {
  return fmt::format("{} ({})", describe(bytes, 100), format_bytes(bytes.number()));
}

// Shows short values whole, and of long ones only the parts that differ.
std::vector<std::string> differences(const Object& a, const Object& b, std::optional<double> rel) {
  constexpr size_t line = 100;
  Difference shown{.left = describe(a, line), .right = describe(b, line)};
  Difference first;
  agree(a, b, rel, &first);
  if (std::max(shown.left.size(), shown.right.size()) > line) shown = first;
  std::vector<std::string> notes;
  if (!first.path.empty()) notes.push_back("they first differ at " + first.path);
  notes.push_back("left:  " + shown.left);
  notes.push_back("right: " + shown.right);
  if (rel && a.is_number() && b.is_number()) {
    const double larger = std::max(std::abs(a.number()), std::abs(b.number()));
    notes.push_back(fmt::format("they differ by {:.2g} of the larger, and `rel` is {}",
                                std::abs(a.number() - b.number()) / larger, *rel));
  }
  return notes;
}

// Evaluates a condition as the evaluator would, and watches the values that go into it.
class Judge {
 public:
  Judge(Evaluator& evaluator, const Env& env) : evaluator_(evaluator), env_(env) {}

  // It has notes only if the value is not the `wanted` one.
  Verdict judge(const ast::Expr& condition, bool wanted, std::string_view taker) {
    if (const auto* unary = std::get_if<ast::Unary>(&condition.node);
        unary && unary->op == ast::Prefix::logical_not) {
      Verdict verdict = judge(*unary->operand, !wanted, "not");
      return {!verdict.holds, condition.span, std::move(verdict.notes)};
    }
    if (const auto* binary = std::get_if<ast::Binary>(&condition.node)) {
      if (binary->op == ast::Infix::logical_and || binary->op == ast::Infix::logical_or)
        return join(*binary, condition.span, wanted);
      if (binary->op >= ast::Infix::equal && binary->op <= ast::Infix::in)
        return compare(*binary, condition.span, wanted);
    }
    const auto* call = std::get_if<ast::Call>(&condition.node);
    if (call && std::holds_alternative<ast::Variable>(call->callee->node)) {
      const Object callee = evaluator_.evaluate(*call->callee, env_);
      if (callee == evaluator_.globals.at("near")) return near(*call, condition.span, wanted);
      if (callee == evaluator_.globals.at("all") && wanted) return all(*call, condition.span);
      if (callee == evaluator_.globals.at("fails") && wanted) {
        return {evaluator_.argument(condition, env_, taker).flag(),
                condition.span,
                {"the expression has a value, and no error"}};
      }
    }
    return {evaluator_.argument(condition, env_, taker).flag(), condition.span};
  }

 private:
  Verdict join(const ast::Binary& binary, const Span& span, bool wanted) {
    const bool decisive = binary.op == ast::Infix::logical_or;
    Verdict left = judge(*binary.left, wanted, binary.op_span.text());
    if (left.holds == decisive) return left;
    Verdict right = judge(*binary.right, wanted, binary.op_span.text());
    if (right.holds == decisive) return right;
    left.notes.insert(left.notes.end(), right.notes.begin(), right.notes.end());
    return {right.holds, span, std::move(left.notes)};
  }

  Verdict compare(const ast::Binary& binary, const Span& span, bool wanted) {
    const Argument left = evaluator_.argument(*binary.left, env_, binary.op_span.text());
    const Argument right = evaluator_.argument(*binary.right, env_, left.name);
    const Object result = operate(evaluator_, binary.op, left, right, binary.op_span);
    Verdict verdict{*result.as<bool>(), span};
    if (verdict.holds == wanted) return verdict;
    const bool differ = binary.op == (wanted ? ast::Infix::equal : ast::Infix::not_equal);
    verdict.notes =
        differ ? differences(left.value, right.value, {}) : both_sides(left.value, right.value);
    if ((is_size(*binary.left) || is_size(*binary.right)) && left.value.is_number() &&
        right.value.is_number())
      verdict.notes = {"left:  " + describe_size(left.value),
                       "right: " + describe_size(right.value)};
    return verdict;
  }

  Verdict near(const ast::Call& call, const Span& span, bool wanted) {
    Verdict verdict{.span = span};
    Builtin watched = *evaluator_.globals.at("near").as<Builtin>();
    watched.body = [&, body = watched.body](const Call& given) {
      verdict.holds = *body(given).as<bool>();
      if (verdict.holds != wanted) {
        const double rel = given[2].given() ? given[2].number() : default_rel;
        verdict.notes = wanted ? differences(given[0].value, given[1].value, rel)
                               : both_sides(given[0].value, given[1].value);
      }
      return verdict.holds;
    };
    evaluator_.call(watched, call, span, env_);
    return verdict;
  }

  Verdict all(const ast::Call& call, const Span& span) {
    Verdict verdict{.span = span};
    const auto watch = [&](const Call& given) {
      const Object result =
          evaluator_.call_with(evaluator_.globals.at("all"), {given[0].value}, span);
      verdict.holds = *result.as<bool>();
      if (const auto* list = given[0].value.as<List>(); list && !verdict.holds) {
        const auto first = std::ranges::find(list->items, Object(false)) - list->items.begin();
        verdict.notes = {
            fmt::format("the first false item is [{}], of {}", first, list->items.size())};
      }
      return verdict.holds;
    };
    evaluator_.call(Builtin("all", {"list"}, watch), call, span, env_);
    return verdict;
  }

  Evaluator& evaluator_;
  const Env& env_;
};

}  // namespace

void run_test(Script& script, const Script::Test& test) {
  Evaluator& evaluator = script.evaluator;
  Env env = test.env;
  for (const ast::Statement& statement : test.syntax->body) {
    const auto budget = evaluator.fresh_budget();
    const auto* expectation = std::get_if<ast::Expect>(&statement.node);
    if (!expectation) {
      env = evaluator.declare(statement, env);
      continue;
    }
    Verdict verdict = Judge(evaluator, env).judge(*expectation->condition, true, "expect");
    if (verdict.holds) continue;
    Diagnostic failure(verdict.span, "the expectation is false");
    failure.notes = std::move(verdict.notes);
    throw std::move(failure);
  }
}

}  // namespace ppl
