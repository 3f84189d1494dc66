#pragma once

#include <span>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/products/blas.h"

namespace ppl::cuda::products {

// A GroupedMatmul or its gradient, as one call of cuBLASLt for each group that has rows.
Routine prepare_grouped_matmul(Blas& blas, const Kernel& kernel, std::span<const int> alignments);

}  // namespace ppl::cuda::products
