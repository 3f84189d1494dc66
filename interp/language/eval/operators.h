#pragma once

#include "interp/language/eval/evaluator.h"

namespace ppl {

// Every infix operator but `and` and `or`, whose right side is not always evaluated.
Object operate(Evaluator& evaluator, ast::Infix op, const Argument& left, const Argument& right,
               const Span& span);

Object negate(Evaluator& evaluator, const Argument& operand, const Span& span);

// `object.name` and `object[index]`
Object field_of(Evaluator& evaluator, const Object& object, const std::string& name,
                const Span& span);
Object item_of(Evaluator& evaluator, const Argument& object, const Argument& index);

// Throws a Diagnostic for an infinity or a NaN: the language has neither.
double finite(double value, const Span& span);

}  // namespace ppl
