#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/program.h"

namespace ppl {

// A file, evaluated with stdlib, its imports and the command line's `--set`s. It owns the syntax
// trees that its values point into.
class Script {
 public:
  struct Test {
    const ast::Test* syntax;
    Env env;
  };

  // A `--set`.
  struct Override {
    std::optional<ast::Name> block;
    ast::Name name;
    ast::ExprPtr value;
    bool used = false;  // In place of a `let`'s value.
    // That `let`, or the statement that first read the settings, in the file or in an import.
    const ast::Statement* met = nullptr;
  };

  // All that enter() changes.
  struct State {
    Program program;
    Env env;
    Names declarations;
    std::vector<Test> tests;
    std::map<std::filesystem::path, Env> imports;
  };

  // Defines the builtins and stdlib. Those in `more` may read all of `evaluator.program`.
  explicit Script(const Builtins& more);
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  // Each override is `block.setting=EXPRESSION` or `name=EXPRESSION`.
  void load(const SourcePtr& source, const std::vector<std::string>& overrides = {});

  // After load(): evaluates more statements, as if the file went on. Their blocks override the
  // `--set`s. If it throws, part of them may have taken effect.
  const ast::File& enter(ast::File more);

  // After load(): with the names so far. It keeps the expression.
  Argument evaluate(ast::ExprPtr expression, std::string_view name);

  const Env& names() const { return env_; }
  const std::vector<Override>& overrides() const { return overrides_; }

  // The file that an `import` has brought in.
  const ast::File& imported_by(const ast::Statement& statement) const {
    return *imported_.at(&statement);
  }

  State state() const { return {program, env_, entered_.declarations, tests, imports_}; }
  void restore(State state);

  // The program, followed by blocks that use only stdlib's names.
  Program with(std::string blocks);

  Evaluator evaluator;
  Program program;
  std::vector<Test> tests;  // Of the file itself, not of its imports.
  Span file;                // Its start.
  const ast::File* loaded = nullptr;

 private:
  static Override parse_override(const std::string& text);
  void apply_overrides(size_t end);
  void prepare_read(size_t end, const Span& reader);
  Object setting(const Call& call);
  Env evaluate_file(const SourcePtr& source, std::vector<Test>& found);
  Env evaluate_statements(const ast::File& parsed, Env env, FileScope& scope,
                          std::vector<Test>& found);
  Env declare(const ast::Statement& statement, const Env& env, FileScope& scope);
  Env import(const ast::Statement& statement, Env env);

  std::deque<ast::File> files_;
  std::deque<FileScope> scopes_;
  std::vector<ast::ExprPtr> expressions_;
  Env env_;            // The names at the end of the file, and of what has been entered.
  FileScope entered_;  // The entries' functions and modules.
  std::vector<Override> overrides_;
  size_t applied_ = 0;        // The overrides that have been evaluated, which are the first.
  Program overridden_;        // What those set.
  const Env* top_ = nullptr;  // The names so far, while a file is evaluated.
  const ast::Statement* statement_ = nullptr;     // The top-level one that is being evaluated.
  std::map<std::filesystem::path, Env> imports_;  // Null until the file's end.
  std::map<const ast::Statement*, const ast::File*> imported_;
  int import_depth_ = 0;
};

}  // namespace ppl
