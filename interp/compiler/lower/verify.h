#pragma once

#include "interp/compiler/lower/assemble.h"

namespace ppl {

// Walks through the plan as if every transfer held up both its ranks until they met, and follows
// which tensor each slot holds. Throws an InternalError unless each job runs once, each read finds
// its tensor intact, no live buffers overlap, and the step ends.
//
// The members of a tp or dp group run one program, so they reach each collective in one order, and
// it is enough to walk one of them.
void verify(const Assembly& assembly);

}  // namespace ppl
