#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "interp/eval/evaluator.h"
#include "interp/eval/program.h"

namespace ppl {

// A file, evaluated with stdlib, its imports and the command line's `--set`s. It owns the syntax
// trees that its values point into.
class Script {
 public:
  struct Test {
    const ast::Test* syntax;
    Env env;
  };

  // Defines the builtins and stdlib. Those in `more` may read all of `evaluator.program`.
  explicit Script(const Builtins& more);
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  // Each override is `block.setting=EXPRESSION` or `name=EXPRESSION`.
  void load(const SourcePtr& source, const std::vector<std::string>& overrides = {});

  // The program, followed by blocks that use only stdlib's names.
  Program with(std::string blocks);

  Evaluator evaluator;
  Program program;
  std::vector<Test> tests;  // Of the file itself, not of its imports.
  Span file;                // Its start.

 private:
  struct Override {
    std::optional<ast::Name> block;
    ast::Name name;
    ast::ExprPtr value;
    bool used = false;
  };

  static Override parse_override(const std::string& text);
  void apply_overrides(size_t end);
  void prepare_read(size_t end, const Span& reader);
  Object setting(const Call& call);
  Env evaluate_file(const SourcePtr& source, std::vector<Test>& found);
  Env declare(const ast::Statement& statement, const Env& env, FileScope& scope);
  Env import(const ast::Statement& statement, Env env);

  std::deque<ast::File> files_;
  std::deque<FileScope> scopes_;
  std::vector<Override> overrides_;
  size_t applied_ = 0;        // The overrides that have been evaluated, which are the first.
  Program overridden_;        // What those set.
  const Env* top_ = nullptr;  // The names so far, while a file is evaluated.
  std::map<std::filesystem::path, Env> imports_;  // Null until the file's end.
  int import_depth_ = 0;
};

}  // namespace ppl
