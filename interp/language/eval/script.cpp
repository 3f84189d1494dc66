#include "interp/language/eval/script.h"

#include <algorithm>

#include "interp/language/eval/blocks.h"
#include "interp/language/eval/builtins.h"
#include "interp/language/eval/settings.h"
#include "interp/language/eval/stdlib.h"
#include "interp/language/syntax/parse.h"
#include "support/files/paths.h"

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

// stdlib is formatted, so its definitions, and only those, start their lines with these words.
std::vector<std::string> names_defined_in(std::string_view text) {
  std::vector<std::string> names;
  for (size_t line = 0; line < text.size();
       line = std::min(text.find('\n', line), text.size()) + 1) {
    for (const std::string_view word : {"fn ", "let ", "module "}) {
      if (!text.substr(line).starts_with(word)) continue;
      const std::string_view rest = text.substr(line + word.size());
      names.emplace_back(rest.substr(0, rest.find_first_of(" (")));
    }
  }
  return names;
}

ast::Name trimmed_name(const SourcePtr& source, size_t begin, size_t end) {
  while (begin < end && source->text[begin] == ' ') ++begin;
  while (begin < end && source->text[end - 1] == ' ') --end;
  const Span span{source, static_cast<uint32_t>(begin), static_cast<uint32_t>(end)};
  return {std::string(span.text()), span};
}

Diagnostic no_such_let(const ast::Name& name, const std::string& file, const Env& env) {
  std::vector<std::string> names;
  for (const auto& entry : exports(env)) names.emplace_back(entry.first);
  Diagnostic error = Diagnostic(name.span, "{} has no top-level `let {}`", file, name.text)
                         .note("a setting is named with its block, as in `train.steps`");
  if (const std::string key = key_of_setting(name.text); !key.empty())
    return std::move(error).help(fmt::format("did you mean `{}`?", key)).replace(name.span, key);
  return std::move(error).help(advice_on_optimizer(name.text)).suggest(name.text, names);
}

}  // namespace

Script::Script(const Builtins& more) {
  evaluator.program = &program;
  Builtins readers = more;
  for (Builtin& reader : readers) {
    reader.body = [this, body = reader.body](const Call& call) {
      prepare_read(overrides_.size(), call.span);
      return body(call);
    };
  }
  readers.push_back({"setting", {"name"}, [this](const Call& call) { return setting(call); }});
  for (const Builtins& builtins :
       {core_builtins(), tensor_builtins(), model_builtins(), module_builtins(),
        schedule_builtins(), training_builtins(), optimizer_builtins(), readers}) {
    for (const Builtin& builtin : builtins) evaluator.globals[std::string(builtin.title)] = builtin;
  }
  for (const EmbeddedFile& file : stdlib_files()) {
    evaluator.globals.defer(names_defined_in(file.text), [this, &file] {
      const Scoped<Tracer*> untraced(evaluator.tracer, nullptr);
      const Env env = evaluate_file(
          make_source(
              {.name = std::string(file.name), .text = std::string(file.text), .in_stdlib = true}),
          tests);
      const auto defined = exports(env);
      return Names(defined.begin(), defined.end());
    });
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
  const Env env = evaluate_file(source, tests);
  for (const Override& change : overrides_) {
    if (!change.block && !change.used && change.name.text != "model")
      throw no_such_let(change.name, source->name, env);
  }
  const Scoped top(top_, &env);
  apply_overrides(overrides_.size());
  overridden_ = {};
  entered_.file = loaded = env->file->file;
  env_ = std::make_shared<const Binding>(Binding{.file = &entered_});
  for (const auto& [name, value] : exports(env)) env_ = extend(env_, name, value);
}

const ast::File& Script::enter(ast::File more) {
  const ast::File& parsed = files_.emplace_back(std::move(more));
  entered_.file = &parsed;
  // An earlier entry may call what this one defines, but stdlib's names keep their meaning there.
  for (const ast::Statement& statement : parsed.statements) {
    const ast::Name* name = declared_name(statement);
    if (name && !std::holds_alternative<ast::Let>(statement.node) &&
        !evaluator.globals.contains(name->text))
      entered_.declarations.try_emplace(name->text);
  }
  env_ = evaluate_statements(parsed, env_, entered_, tests);
  return parsed;
}

Argument Script::evaluate(ast::ExprPtr expression, std::string_view name) {
  const auto budget = evaluator.fresh_budget();
  return evaluator.argument(*expressions_.emplace_back(std::move(expression)), env_, name);
}

void Script::restore(State state) {
  program = std::move(state.program);
  env_ = std::move(state.env);
  entered_.declarations = std::move(state.declarations);
  tests = std::move(state.tests);
  imports_ = std::move(state.imports);
}

Program Script::with(std::string blocks) {
  Program extended = program;
  const auto budget = evaluator.fresh_budget();
  const ast::File& parsed =
      files_.emplace_back(parse_file(make_source({"the tuned blocks", std::move(blocks)})));
  const Env env = std::make_shared<const Binding>(
      Binding{.file = &scopes_.emplace_back(FileScope{.file = &parsed})});
  for (const ast::Statement& block : parsed.statements)
    apply_block(evaluator, block, env, extended);
  return extended;
}

// Each is evaluated once, in order, and as late as it can be, so that it sees the most names.
void Script::apply_overrides(size_t end) {
  const Env& env = *top_;
  const Scoped busy(top_, nullptr);
  for (; applied_ < end; ++applied_) {
    Override& change = overrides_[applied_];
    if (!change.used) change.met = statement_;
    const auto budget = evaluator.fresh_budget();
    if (change.block) {
      apply_setting(evaluator, *change.block, change.name, *change.value, env, overridden_);
    } else if (!change.used && change.name.text == "model") {
      apply_model(evaluator, *change.value, env, overridden_);
    }
    program.override_with(overridden_);
  }
}

// A file that reads its own settings must find the overrides before `end` among them.
void Script::prepare_read(size_t end, const Span& reader) {
  try {
    if (top_) apply_overrides(end);
  } catch (Diagnostic& error) {
    throw std::move(error).note(fmt::format(
        "{} reads the settings, so this `--set` sees only the names above it", describe(reader)));
  }
}

Object Script::setting(const Call& call) {
  const std::string& key = call[0].text();
  const size_t dot = std::min(key.find('.'), key.size());
  const Span& span = *call[0].span;
  check_setting_name({key.substr(0, dot), span}, {key.substr(std::min(dot + 1, key.size())), span});
  const auto last = std::find_if(overrides_.rbegin(), overrides_.rend(), [&](const Override& one) {
    if (!one.block) return false;
    const std::string set = one.block->text + "." + one.name.text;
    return set == key || std::ranges::count(displaced_by(set), key) > 0 ||
           std::ranges::count(dependents_of(set), key) > 0;
  });
  prepare_read(overrides_.rend() - last, call.span);
  const auto& settings = evaluator.program->settings;
  const auto found = settings.find(key);
  return found == settings.end() ? Object() : found->second.value;
}

Env Script::evaluate_file(const SourcePtr& source, std::vector<Test>& found) {
  const ast::File& parsed = files_.emplace_back(parse_file(source));
  FileScope& scope = scopes_.emplace_back(FileScope{.file = &parsed});
  for (const ast::Statement& statement : parsed.statements) {
    const ast::Name* name = declared_name(statement);
    if (name && !std::holds_alternative<ast::Let>(statement.node))
      scope.declarations.try_emplace(name->text);
  }
  return evaluate_statements(parsed, std::make_shared<const Binding>(Binding{.file = &scope}),
                             scope, found);
}

Env Script::evaluate_statements(const ast::File& parsed, Env env, FileScope& scope,
                                std::vector<Test>& found) {
  const Scoped top(top_, &env);
  const auto budget = evaluator.fresh_budget();
  for (const ast::Statement& statement : parsed.statements) {
    const Scoped current(statement_, &statement);
    const auto& node = statement.node;
    if (const auto* test = std::get_if<ast::Test>(&node)) {
      found.push_back({test, env});
    } else if (std::holds_alternative<ast::Import>(node)) {
      env = import(statement, env);
    } else if (declared_name(statement)) {
      env = declare(statement, env, scope);
    } else {
      apply_block(evaluator, statement, env, program);
      program.override_with(overridden_);
    }
  }
  return env;
}

Env Script::declare(const ast::Statement& statement, const Env& env, FileScope& scope) {
  const auto* let = std::get_if<ast::Let>(&statement.node);
  if (let && let->name.span.source->in_stdlib) return evaluator.declare(statement, env);
  if (!let) {
    Env extended = evaluator.declare(statement, env);
    const auto first = scope.declarations.find(extended->name);
    if (first != scope.declarations.end() && first->second.is_none())
      first->second = extended->value;
    return extended;
  }
  const ast::Expr* replacement = nullptr;
  for (Override& change : overrides_) {
    if (change.block || change.used || change.name.text != let->name.text) continue;
    change.used = true;
    change.met = &statement;
    replacement = change.value.get();
  }
  return replacement ? extend(env, let->name.text, evaluator.evaluate(*replacement, env))
                     : evaluator.declare(statement, env);
}

// A file is evaluated once, in a scope of its own, so only its first import applies its blocks.
Env Script::import(const ast::Statement& statement, Env env) {
  const Span& span = statement.span;
  const auto path =
      (span.source->directory / std::get<ast::Import>(statement.node).path).lexically_normal();
  const SourcePtr source = read_source(path, span);
  const auto [entry, fresh] = imports_.try_emplace(resolved(path));
  Env& loaded = entry->second;
  if (fresh) {
    if (import_depth_ == max_import_depth)
      throw Diagnostic(span, "imports nest more than {} deep", max_import_depth);
    const Scoped deeper(import_depth_, import_depth_ + 1);
    std::vector<Test> its_tests;
    loaded = evaluate_file(source, its_tests);
  } else if (!loaded) {
    throw Diagnostic(span, "{} imports itself, through this cycle of imports", source->name);
  }
  imported_[&statement] = loaded->file->file;
  for (const auto& [name, value] : exports(loaded)) {
    evaluator.spend(10, span);
    env = extend(env, name, value);
  }
  return env;
}

}  // namespace ppl
