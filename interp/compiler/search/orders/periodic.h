#pragma once

#include <optional>

#include "interp/compiler/search/orders/problem.h"
#include "interp/compiler/search/orders/random.h"

namespace ppl {

// Draws a way for one microbatch to pass through the ranks, which all the others repeat at a fixed
// period. With equal stages and tight memory, such a steady state is hard to find job by job. The
// result has split backward jobs, and is none if the drawn pattern doesn't fit in memory.
std::optional<Sequence> draw_periodic(const Problem& problem, const StageRanks& rank_of,
                                      Random& random);

}  // namespace ppl
