#pragma once

#include "kernels/cuda/products/blas.h"
#include "kernels/cuda/products/workspace.h"

namespace ppl::cuda::products {

Routine prepare_matmul(Blas& blas, const Kernel& kernel, std::span<const int> alignments,
                       const Budget& budget);

}  // namespace ppl::cuda::products
