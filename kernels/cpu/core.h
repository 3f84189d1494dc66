#pragma once

#include <cstdint>

#include "kernels/tensor.h"

namespace ppl::cpu {

enum class Instructions : uint8_t { baseline, avx2, avx512, avx512_bf16, amx };

// The best that this machine has and that ONEDNN_MAX_CPU_ISA allows. That one variable
// moves all the kernels to an older instruction set.
Instructions instructions();

// The dtype in which operands of this dtype are multiplied: bf16 is widened to fp32 unless the
// processor multiplies it natively. PPL_BF16_PRODUCTS=native takes the native path on any AVX-512
// processor, through oneDNN's slow emulation, so that it can be tested there.
DType product_dtype(DType operands);

}  // namespace ppl::cpu
