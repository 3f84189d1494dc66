// Takes the place of kernels/cpu/core.cpp, so that the AVX-512 products run without AVX-512.

#include "kernels/cpu/core.h"

#include "kernels/cpu/products/multiplier.h"

namespace ppl::cpu {

Instructions instructions() { return Instructions::avx512_bf16; }
DType product_dtype(DType operands) { return operands; }
const Multiplier& multiplier() { return avx512_multiplier(); }

}  // namespace ppl::cpu
