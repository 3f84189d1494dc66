#pragma once

#include <functional>

#include "interp/language/eval/evaluator.h"

namespace ppl {

// Gives what takes the place of a weight or a module. `before` is the one in the old value, and
// `rewritten` the same with its own parts already changed.
using PartChange = std::function<Object(const Boxed* before, const Object& rewritten)>;

// A copy of the value in which `change` has been applied once to each weight and module, wherever
// it is held: in a member, an argument, or the environment of a function such as `forward`. So
// what was tied stays tied. All that holds nothing changed is shared with the old value.
Object rewrite(Evaluator& evaluator, const Object& value, const PartChange& change,
               const Span& span);

}  // namespace ppl
