#pragma once

// The forms that products and attention take for a single token, as in generation. Reading the
// weights or the keys is then all the work, so nothing is packed.

#include "kernels/cpu/routines.h"

namespace ppl::cpu {

bool has_one_row(const kernel::Matmul& op, const Operands& operands);
Routine one_row_routine(const kernel::Matmul& op, const Operands& operands);
int64_t one_row_workspace(const Operands& operands, int threads);

bool has_one_query(const kernel::Attention& op, const Operands& operands);
Routine one_query_routine(const kernel::Attention& op, const Operands& operands);
int64_t one_query_workspace(const Operands& operands, int threads);

}  // namespace ppl::cpu
