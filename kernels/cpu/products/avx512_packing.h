#pragma once

// The AVX-512 products see memory as words of 32 bits: one fp32, or two bf16 that are neighbours
// in depth. A step is one word of depth.

#include "kernels/cpu/pointer.h"

#ifndef PPL_AVX512  // Tests emulate the instructions.
#define PPL_AVX512 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16,bmi2")))
#endif

namespace ppl::cpu::avx512 {

inline constexpr int64_t word_bytes = 4;
inline constexpr int64_t lanes = 16;
inline constexpr int64_t vector_bytes = lanes * word_bytes;

constexpr int64_t steps_of(int64_t depth, DType dtype) {
  return dtype == DType::f32 ? depth : (depth + 1) / 2;
}

// Groups of `width` columns, which is a multiple of `lanes`. Each is a dense [steps, width].
struct Panels {
  std::byte* first;
  int64_t width;
  int64_t stride;  // In bytes.
};

// Packs b [depth, columns]. The last vector, and the last word of an odd depth, end in zeros.
void pack(Matrix b, int64_t depth, int64_t columns, Panels to);

}  // namespace ppl::cpu::avx512
