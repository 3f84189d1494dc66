#pragma once

// Environments, and the values that can be called.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "interp/language/eval/argument.h"
#include "interp/language/syntax/ast.h"

namespace ppl {

class Evaluator;

using Names = std::map<std::string, Object, std::less<>>;

// A file's functions and modules may use each other, whichever comes first.
struct FileScope {
  const ast::File* file = nullptr;
  Names declarations;  // `none` until evaluation reaches the definition.
};

// An environment is a chain of bindings, innermost first.
struct Binding {
  std::string_view name;
  Object value;
  std::shared_ptr<const Binding> outer;
  const FileScope* file = nullptr;
  int nesting = 0;  // That of the deepest value in the chain.
};

using Env = std::shared_ptr<const Binding>;

// `name` must outlive the environment, as those of the syntax tree do.
Env extend(Env outer, std::string_view name, Object value);

struct Closure final : Boxed {
  std::string_view kind() const override { return "a function"; }

  const ast::Function* function = nullptr;
  Env env;
  std::string_view title;  // Its own name, or that of the `let` that bound it.
};

struct ModuleType final : Boxed {
  std::string_view kind() const override { return "a module type"; }

  const ast::Module* module = nullptr;
  Env env;
};

struct Call {
  Evaluator& evaluator;
  const Span& span;
  // One for each parameter, `none` where an optional one is absent, and then any further ones.
  Arguments arguments;

  const Argument& operator[](size_t index) const { return arguments[index]; }
};

struct Builtin final : Boxed {
  std::string_view kind() const override { return "a function"; }

  // Parameters that end in "?" are optional, and "..." takes further named arguments.
  Builtin(std::string_view title, std::vector<std::string_view> parameters,
          std::function<Object(const Call&)> body, bool defers_first = false)
      : title(title),
        parameters(std::move(parameters)),
        body(std::move(body)),
        defers_first(defers_first) {}

  std::string_view title;
  std::vector<std::string_view> parameters;
  std::function<Object(const Call&)> body;
  bool defers_first;  // Its first argument comes unevaluated, as a function.
};

using Builtins = std::vector<Builtin>;

// `split GLOBS along AXIS [in N parts] over tp`, or `split GLOBS along 0 over ep`
struct SplitRule {
  const ast::Split* syntax = nullptr;
  std::vector<Label> globs;
  int64_t axis = 0;
  int64_t parts = 1;
  bool of_experts = false;
};

// A module, with its weights. Calling it calls `forward`.
struct Instance final : Boxed {
  static constexpr std::string_view name = "a module";
  std::string_view kind() const override { return name; }

  Object type;
  Arguments arguments;  // Those that were given, by name.
  Record members;       // Its `let`s.
  Object forward;
  std::vector<SplitRule> layout;

  // The folder whose config.json it is built from, and the arguments that were given beside that.
  std::optional<std::filesystem::path> config_folder;
  std::vector<std::string> overridden;

  std::optional<std::filesystem::path> folder;  // That `pretrained` was given.

  // If it is a changed copy (see rewrite.h): the module as it was first built.
  Object original;
  // If `replace` put it in another's place, the member that holds that one. It adds nothing to
  // paths, and has the fields that this one lacks.
  std::string wrapped;

  const std::string& type_name() const { return type.as<ModuleType>()->module->name.text; }
  const Instance& as_built() const { return original.is_none() ? *this : *original.as<Instance>(); }

  // Null if there is no such field.
  const Object* find(std::string_view field) const {
    const Object* own = members.find(field);
    return own || wrapped.empty() ? own : members.find(wrapped)->as<Instance>()->find(field);
  }
};

bool is_function(const Object& object);

}  // namespace ppl
