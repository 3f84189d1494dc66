#pragma once

// The kernels between the products of blocked attention. BlockedSizes has their matrices.

#include "kernels/cuda/products/attention_sizes.h"
#include "kernels/cuda/products/steps.h"

namespace ppl::cuda::products {

// Some positions' queries, in each of some units, against the first keys. Its scores, and the
// matrices like them, are dense: [units, queries * group, keys].
struct Block {
  Range units;
  Range queries;
  int64_t keys;  // A multiple of 8, and all that the queries can see.
};

// Between an operand and its packed form, whose rows go by position and then by head.
Routine pack(const AttentionProblem& problem, const BlockedSizes& sizes, Range units, Role role,
             const Matrix& packed);
Routine unpack(const AttentionProblem& problem, const BlockedSizes& sizes, Range units, Role role,
               const Matrix& packed);

// scores -> weights, after dropout, and the operand logsumexp
Routine weigh_scores(const AttentionProblem& problem, const BlockedSizes& sizes,
                     const Block& block);

// scores, dweights, dy, and the operands logsumexp and y -> weights, after dropout, and dscores
Routine differentiate_scores(const AttentionProblem& problem, const BlockedSizes& sizes,
                             const Block& block);

}  // namespace ppl::cuda::products
