#pragma once

#include "interp/compiler/search/orders/list_schedule.h"
#include "interp/compiler/search/orders/random.h"

namespace ppl {

// Caps in proportion to how long each stage's activations live, scaled to the memory and to what
// keeps the ranks busy. This is the first guess.
ListPolicy plain_policy(const Problem& problem, const StageRanks& rank_of);

// The same, with its scale and its priorities drawn at random.
ListPolicy random_policy(const Problem& problem, const StageRanks& rank_of, Random& random);

// One small change: to the caps, the priorities, the splitting or, if it is free, the placement.
ListPolicy mutate_policy(const Problem& problem, ListPolicy policy, Random& random);

}  // namespace ppl
