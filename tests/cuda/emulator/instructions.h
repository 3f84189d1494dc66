#pragma once

// The functions of kernels/cuda/products/instructions.cuh, by the definitions in PTX's manual.

#include <cstddef>
#include <cstdint>

namespace ppl::cuda::ptx {

std::byte* shared_memory();

// The bytes at `to` are NaNs from this call on, and the copy arrives only at the wait.
void copy_async(void* to, const void* from, bool wanted);
void wait_for_copies();

void load_matrices(uint32_t (&pairs)[4], const void* row, int line = __builtin_LINE());
void load_transposes(uint32_t (&pairs)[4], const void* row, int line = __builtin_LINE());
void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                  int line = __builtin_LINE());
float power_of_two(float x);

}  // namespace ppl::cuda::ptx
