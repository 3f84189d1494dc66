// Takes the place of kernels/cpu/core.cpp, so that the AVX-512 products run without AVX-512.

#include "kernels/cpu/core.h"

#include "kernels/cpu/products/multiplier.h"

namespace ppl::cpu {

// The vector loops aren't emulated, and their AVX-512 forms may need what this processor lacks.
Instructions instructions() { return Instructions::avx2; }

DType product_dtype(DType operands) { return operands; }
const Multiplier& multiplier() { return avx512_multiplier(); }

}  // namespace ppl::cpu
