#pragma once

// Runs CUDA kernels on the CPU, in orders that a GPU is allowed and that a careless kernel fails.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

namespace ppl::emulator {

// Where a launch ends. The stand-in for the CUDA runtime defines it, and calls `run_grid` once,
// from any thread, when the stream gets there. That throws std::logic_error if the kernel breaks a
// rule.
void submit(cudaStream_t stream, std::function<void()> run_grid);

// Calls `thread` for each thread of the grid. Blocks run one by one. In a block, each warp runs to
// the next barrier before another starts, and each lane to the next shuffle. All three orders are
// seeded, and change from one launch and barrier to the next.
// With PPL_EMULATED_BLOCKS=n, only a grid's first n and last n blocks run.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread);

// What a thread may call. All of the block, or of the warp, must arrive from the same `line`.
void meet_block(int line);
uint64_t read_lane(uint64_t offered, unsigned lane, unsigned mask, int line);

}  // namespace ppl::emulator

inline constinit thread_local uint3 threadIdx{};
inline constinit thread_local uint3 blockIdx{};
inline constinit thread_local uint3 blockDim{};
inline constinit thread_local uint3 gridDim{};
