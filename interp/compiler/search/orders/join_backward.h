#pragma once

#include "interp/compiler/search/orders/problem.h"

namespace ppl {

// Makes one B of an I and a W that follow each other on their rank, where that saves time or memory
// and the later gradient doesn't take the step past `makespan`.
Sequence join_backward(const Problem& problem, const Sequence& sequence, double makespan);

}  // namespace ppl
