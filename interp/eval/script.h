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

  // Defines the builtins, `more` among them, and stdlib.
  explicit Script(const Builtins& more);
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  // Each override is `block.setting=EXPRESSION` or `name=EXPRESSION`.
  void load(const SourcePtr& source, const std::vector<std::string>& overrides = {});

  // Throws a Diagnostic at the first expectation that fails.
  void run(const Test& test);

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

  struct Loaded {
    Env env;
    Program program;
    bool complete = false;
  };

  static Override parse_override(const std::string& text);
  void apply(const Override& change, const Env& env);
  Env evaluate_file(const SourcePtr& source, Program& blocks, std::vector<Test>& found);
  Env declare(const ast::Statement& statement, const Env& env, FileScope& scope);
  Env import(const ast::Statement& statement, Env env, Program& blocks);

  std::deque<ast::File> files_;
  std::deque<FileScope> scopes_;
  std::vector<Override> overrides_;
  std::map<std::filesystem::path, Loaded> imports_;
  int import_depth_ = 0;
};

}  // namespace ppl
