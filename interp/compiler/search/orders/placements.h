#pragma once

#include <cstdint>
#include <vector>

#include "interp/compiler/search/orders/problem.h"
#include "interp/compiler/search/orders/random.h"

namespace ppl {

// The bytes that the ranks lack, in all, to hold their stages' state and one microbatch. A
// placement has a schedule exactly if this is 0.
int64_t missing_bytes(const Problem& problem, const StageRanks& rank_of);

// No schedule of the placement is faster: some rank waits for its first job, and then has this much
// work.
double busiest_rank_seconds(const Problem& problem, const StageRanks& rank_of);

// Whether they differ only in which of equal ranks is which.
bool are_alike(const Problem& problem, const StageRanks& first, const StageRanks& second);

// V-shaped, looped, mixed and merged placements, without repeats.
std::vector<StageRanks> regular_placements(int ranks, int chunks);

// Swaps the ranks of two stages, most often of two that are near each other in the model.
void swap_stages(StageRanks& rank_of, Random& random);

// Swaps stages until no bytes are missing, or gives up with as few as it reached.
StageRanks fit_placement(const Problem& problem, StageRanks rank_of, Random& random);

}  // namespace ppl
