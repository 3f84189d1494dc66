#pragma once

// The instructions of PTX that CUDA C++ has no function for. Every GPU from Ampere on has them.
// Where the kernels are compiled as C++, the emulator defines these functions.

#ifdef __CUDACC__

#include <cstddef>
#include <cstdint>

namespace ppl::cuda::ptx {

// The block's, of Grid::shared_bytes.
__device__ inline std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte memory[];
  return memory;
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy 16 aligned bytes to shared memory, or unless `wanted`, to write zeros there.
__device__ inline void copy_async(void* to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
               : "memory");
}

// Only for the calling thread's. A barrier must follow before others read them.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// The warp loads four matrices of 8 by 8 bf16. Lane 8m + r points to row r of matrix m, and lane
// 4r + c gets columns 2c and 2c + 1 of each one's row r.
__device__ inline void load_matrices(uint32_t (&pairs)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

// The same, but the lanes get the four transposes.
__device__ inline void load_transposes(uint32_t (&pairs)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

// The warp's c [16, 8] += a [16, 16] times the transpose of b [8, 16], on the tensor cores. Each is
// held as load_matrices() gives it, with its matrices of 8 by 8 in column-major order.
__device__ inline void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// As exp2f, within 2 ulp, but a denormal result is 0. That saves three instructions of four.
__device__ inline float power_of_two(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace ppl::cuda::ptx

#endif
