#pragma once

#include "kernels/cuda/products/steps.h"

namespace ppl::cuda::products {

// to = from, or to += from. Both lie the same way, by rows or by columns, at any alignment.
// Each is fp32 or bf16. Only fp32 accumulates.
Routine copy_tile(const Matrix& to, const Matrix& from, int64_t rows, int64_t columns,
                  bool accumulate);

}  // namespace ppl::cuda::products
