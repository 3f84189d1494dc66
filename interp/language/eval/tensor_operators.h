#pragma once

// The element-wise ops as a program writes them, with numbers among their operands. A number is
// fp32, or int32 if it is an integer among integers, and leaves a floating tensor's dtype as it is.

#include <functional>

#include "interp/language/eval/callable.h"
#include "interp/language/eval/tracer.h"

namespace ppl {

// Calls `op` with the operands' tensors, and the dtype that they promote to. `condition` comes
// before those, and has no say in that.
Object apply_to_operands(Tracer& tracer, const Span& span, const Arguments& operands,
                         const std::function<Value(const std::vector<Value>&, DType)>& op,
                         const Argument* condition = nullptr);

// An arithmetic operator or a comparison. Both sides are tensors or numbers, and one is a tensor.
Object operate_on_tensors(Tracer& tracer, ast::Infix op, const Argument& left,
                          const Argument& right, const Span& span);

// `maximum` or `minimum` of the call's first two arguments, of which one is a tensor.
Object extreme_of_two(const Call& call, bool largest);

// `max` or `min` (a, b?, keep_axis?, axis?), of which `a` or `b` is a tensor.
Object extreme_of_tensor(const Call& call, bool largest);

}  // namespace ppl
