#pragma once

#include <functional>
#include <string>

#include "kernels/cuda/products/blas.h"
#include "kernels/cuda/products/workspace.h"

namespace ppl::cuda::products {

using Report = std::function<void(const std::string&)>;

// Tells `report` if cuBLASLt has no algorithm with the kernel's epilogue.
Routine prepare_matmul(Blas& blas, const Kernel& kernel, std::span<const int> alignments,
                       const Budget& budget, const Report& report);

}  // namespace ppl::cuda::products
