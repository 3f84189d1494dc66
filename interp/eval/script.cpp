#include "interp/eval/script.h"

#include <algorithm>

#include "interp/eval/blocks.h"
#include "interp/eval/builtins.h"
#include "interp/eval/operators.h"
#include "interp/eval/stdlib.h"
#include "interp/syntax/parse.h"

namespace ppl {
namespace {

constexpr int max_import_depth = 100;

// What a file defines, each name once.
std::map<std::string_view, Object> exports(const Env& env) {
  std::map<std::string_view, Object> names;
  for (const Binding* binding = env.get(); binding->outer; binding = binding->outer.get()) {
    names.try_emplace(binding->name, binding->value);
  }
  return names;
}

ast::Name trimmed_name(const SourcePtr& source, size_t begin, size_t end) {
  while (begin < end && source->text[begin] == ' ') ++begin;
  while (begin < end && source->text[end - 1] == ' ') --end;
  const Span span{source, static_cast<uint32_t>(begin), static_cast<uint32_t>(end)};
  return {std::string(span.text()), span};
}

bool is_comparison(ast::Infix op) { return op >= ast::Infix::equal && op <= ast::Infix::in; }

void expect(Evaluator& evaluator, const ast::Expr& condition, const Env& env) {
  Diagnostic failure(condition.span, "the expectation is false");
  const auto* binary = std::get_if<ast::Binary>(&condition.node);
  if (!binary || !is_comparison(binary->op)) {
    if (evaluator.argument(condition, env, "expect").flag()) return;
    throw std::move(failure);
  }
  const Argument left = evaluator.argument(*binary->left, env, binary->op_span.text());
  const Argument right = evaluator.argument(*binary->right, env, left.name);
  if (*operate(evaluator, binary->op, left, right, binary->op_span).as<bool>()) return;
  throw std::move(failure)
      .note("left:  " + describe(left.value, 400))
      .note("right: " + describe(right.value, 400));
}

}  // namespace

Script::Script(const Builtins& more) {
  evaluator.program = &program;
  for (const Builtins& builtins : {core_builtins(), tensor_builtins(), model_builtins(),
                                   schedule_builtins(), training_builtins(), more}) {
    for (const Builtin& builtin : builtins) evaluator.globals[std::string(builtin.title)] = builtin;
  }
  for (const auto& [name, text] : stdlib_files()) {
    const SourcePtr source =
        make_source({.name = std::string(name), .text = std::string(text), .in_stdlib = true});
    for (const auto& [defined, value] : exports(evaluate_file(source, program, tests))) {
      evaluator.globals[std::string(defined)] = value;
    }
  }
}

Script::Override Script::parse_override(const std::string& text) {
  // Its relative paths start at the working directory.
  const SourcePtr source = make_source({.name = "--set", .text = text});
  const size_t equals = std::min(source->text.find('='), source->text.size());
  const size_t dot = source->text.substr(0, equals).find('.');
  Override change{.name = trimmed_name(source, dot + 1, equals)};
  if (dot != std::string::npos) change.block = trimmed_name(source, 0, dot);
  if (equals == source->text.size())
    throw Diagnostic(change.name.span, "expected `=` and a value after this name");
  change.value = parse_expression(source, static_cast<uint32_t>(equals + 1));
  return change;
}

void Script::load(const SourcePtr& source, const std::vector<std::string>& overrides) {
  file = {source, 0, 0};
  std::ranges::transform(overrides, std::back_inserter(overrides_), parse_override);
  const Env env = evaluate_file(source, program, tests);
  for (const Override& change : overrides_) apply(change, env);
}

void Script::apply(const Override& change, const Env& env) {
  const auto budget = evaluator.fresh_budget();
  if (change.block) {
    apply_setting(evaluator, *change.block, change.name, *change.value, env, program);
  } else if (!change.used && change.name.text == "model") {
    apply_model(evaluator, *change.value, env, program);
  } else if (!change.used) {
    std::vector<std::string> names;
    for (const auto& entry : exports(env)) names.emplace_back(entry.first);
    std::erase(names, change.name.text);
    throw Diagnostic(change.name.span, "{} has no top-level `let {}`", file.source->name,
                     change.name.text)
        .note("a setting is named with its block, as in `train.steps`")
        .suggest(change.name.text, names);
  }
}

Env Script::evaluate_file(const SourcePtr& source, Program& blocks, std::vector<Test>& found) {
  const ast::File& parsed = files_.emplace_back(parse_file(source));
  FileScope& scope = scopes_.emplace_back(FileScope{.file = &parsed});
  Env env = std::make_shared<const Binding>(Binding{.file = &scope});
  const Scoped current(evaluator.program, &blocks);
  const auto budget = evaluator.fresh_budget();
  for (const ast::Statement& statement : parsed.statements) {
    const auto& node = statement.node;
    if (const auto* test = std::get_if<ast::Test>(&node)) {
      found.push_back({test, env});
    } else if (std::holds_alternative<ast::Import>(node)) {
      env = import(statement, env, blocks);
    } else if (declared_name(statement)) {
      env = declare(statement, env, scope);
    } else {
      apply_block(evaluator, statement, env, blocks);
    }
  }
  return env;
}

Env Script::declare(const ast::Statement& statement, const Env& env, FileScope& scope) {
  const auto* let = std::get_if<ast::Let>(&statement.node);
  if (!let) {
    Env extended = evaluator.declare(statement, env);
    scope.declarations.try_emplace(std::string(extended->name), extended->value);
    return extended;
  }
  const ast::Expr* replacement = nullptr;
  for (Override& change : overrides_) {
    if (change.block || change.name.text != let->name.text) continue;
    change.used = true;
    replacement = change.value.get();
  }
  return replacement ? extend(env, let->name.text, evaluator.evaluate(*replacement, env))
                     : evaluator.declare(statement, env);
}

// A file is evaluated once, in a scope of its own. Each import of it brings its names and blocks.
Env Script::import(const ast::Statement& statement, Env env, Program& blocks) {
  const Span& span = statement.span;
  const auto path =
      (span.source->directory / std::get<ast::Import>(statement.node).path).lexically_normal();
  const SourcePtr source = read_source(path, span);
  std::error_code ignored;  // The file has just been read.
  const auto [entry, fresh] =
      imports_.try_emplace(std::filesystem::weakly_canonical(path, ignored));
  Loaded& loaded = entry->second;
  if (fresh) {
    if (import_depth_ == max_import_depth)
      throw Diagnostic(span, "imports nest more than {} deep", max_import_depth);
    const Scoped deeper(import_depth_, import_depth_ + 1);
    std::vector<Test> its_tests;
    loaded.env = evaluate_file(source, loaded.program, its_tests);
    loaded.complete = true;
  } else if (!loaded.complete) {
    throw Diagnostic(span, "{} imports itself, through this cycle of imports", source->name);
  }
  blocks.override_with(loaded.program);
  for (const auto& [name, value] : exports(loaded.env)) {
    evaluator.spend(10, span);
    env = extend(env, name, value);
  }
  return env;
}

void Script::run(const Test& test) {
  Env env = test.env;
  for (const ast::Statement& statement : test.syntax->body) {
    const auto budget = evaluator.fresh_budget();
    if (const auto* expectation = std::get_if<ast::Expect>(&statement.node)) {
      expect(evaluator, *expectation->condition, env);
    } else {
      env = evaluator.declare(statement, env);
    }
  }
}

}  // namespace ppl
