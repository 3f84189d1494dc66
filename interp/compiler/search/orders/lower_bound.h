#pragma once

#include "interp/compiler/search/orders/problem.h"

namespace ppl {

// A makespan that no schedule within the limits beats, whatever its placement if that is free.
double bound_makespan(const Problem& problem);

}  // namespace ppl
