#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "interp/compiler/recompute_rules.h"
#include "interp/language/eval/callable.h"

namespace ppl {

// What a program's blocks say. As a value, made by `with`, it is the blocks to add to the current
// program.
struct Program {
  static constexpr std::string_view name = "a program, made by `with { ... }`";

  struct Setting {
    Object value;
    Span span;
  };

  // A later block overrides an earlier one: a setting singly, and `recompute` as a whole. The
  // earlier settings that a later one contradicts are unset.
  void override_with(const Program& later);

  bool has(std::string_view key) const;  // Whether it is set, and not to `none`.

  std::map<std::string, Setting, std::less<>> settings;  // "train.steps", and "model".
  std::optional<std::vector<EachRule>> recompute;
  bool fit = false;  // That block says only `fit`.
  std::vector<SplitRule> layout;
};

}  // namespace ppl
