#pragma once

#include "support/diagnostic.h"

namespace ppl {

// Brackets, prefix operators, `**`, `if` and `fn` inside one another. Each level costs the parser
// several stack frames.
inline constexpr int max_nesting = 200;

// The depth of a syntax tree, where `1 + 1 + ...` and `a.b.c...` gain a level with each step.
// Whatever walks a tree, its destructor included, recurses this deep.
inline constexpr int max_tree_depth = 1000;

inline Diagnostic nested_too_deeply(const Span& span) {
  return Diagnostic(span, "this is nested more than {} levels deep", max_nesting)
      .help("name some of the inner parts with `let`");
}

inline Diagnostic tree_too_deep(const Span& span) {
  return Diagnostic(span, "this expression is more than {} operations deep", max_tree_depth)
      .help("name some of its parts with `let`, or `fold` a list");
}

}  // namespace ppl
