#pragma once

// Runs CUDA kernels on the CPU, in orders that a GPU is allowed and that a careless kernel fails.

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace ppl::emulator {

// Where a launch ends. The stand-in for the CUDA runtime defines it, and calls `run_grid` once,
// from any thread, when the stream gets there. That throws std::logic_error if the kernel breaks a
// rule.
void submit(cudaStream_t stream, std::function<void()> run_grid);

// Calls `thread` for each thread of the grid. Blocks run one by one. In a block, each warp runs to
// the next barrier before another starts, and each lane to the next shuffle. All three orders are
// seeded, and change from one launch and barrier to the next.
// With PPL_EMULATED_BLOCKS=n, only a grid's first n and last n blocks run.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread,
              size_t shared_bytes = 0);

// The most shared memory that a launch of the kernel may ask for on the current GPU.
size_t allowed_shared_bytes(const void* kernel);
cudaError_t allow_shared_bytes(const void* kernel, int bytes);

// What each lane shows the others at an instruction of the whole warp.
using Offer = std::array<uint32_t, 6>;
using Offers = std::array<Offer, 32>;

// What a thread may call. All of the block, or of the warp, must arrive from the same `line`.
void meet_block(int line);
const Offers& meet_warp(const Offer& offer, unsigned mask, int line);  // Until the next one.
std::span<std::byte> shared_memory();  // That the launch asked for. It starts as NaNs.
void fail(const std::string& error);   // The launch ends at the thread's next stop.

}  // namespace ppl::emulator

inline constinit thread_local uint3 threadIdx{};
inline constinit thread_local uint3 blockIdx{};
inline constinit thread_local uint3 blockDim{};
inline constinit thread_local uint3 gridDim{};
