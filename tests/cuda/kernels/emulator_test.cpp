// The emulator must fail kernels that a GPU may get wrong. This is compiled as the kernels are.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <set>
#include <vector>

#include "kernels/cuda/access.cuh"
#include "kernels/map.h"
#include "tests/catch.h"
#include "tests/cuda/kernels/test_gpu.h"

namespace ppl::testing {
namespace {

using emulator::run_grid;

constexpr unsigned whole_warp = 0xffffffff;

// How many threads of a block don't get what their counterpart in the other warp has for them.
int stale_reads(bool with_barrier) {
  std::array<unsigned, 64> shared{};
  int stale = 0;
  run_grid(1, 64, [&] {
    shared[threadIdx.x] = 1;
    if (with_barrier) __syncthreads();
    if (shared[threadIdx.x ^ 32] != 1) ++stale;
  });
  return stale;
}

TEST_CASE("the emulator shows a missing barrier", "[emulator]") {
  CHECK(stale_reads(true) == 0);
  CHECK(stale_reads(false) == 32);
}

TEST_CASE("the emulator runs each thread once, in orders that change", "[emulator]") {
  std::set<std::vector<unsigned>> orders;
  for (int launch = 0; launch < 5; ++launch) {
    std::vector<unsigned> order;
    run_grid(3, 96, [&] { order.push_back(blockIdx.x * blockDim.x + threadIdx.x); });
    CHECK(order.size() == 288);
    CHECK(std::set(order.begin(), order.end()).size() == 288);
    orders.insert(order);
  }
  CHECK(orders.size() == 5);
}

TEST_CASE("the emulator refuses threads that diverge", "[emulator]") {
  const auto refused = [](void (*thread)(), const std::string& reason) {
    CHECK_THROWS_WITH(run_grid(2, 64, thread), contains(reason));
  };
  refused([] { threadIdx.x < 32 ? __syncthreads() : void(); }, "another of its block");
  refused([] { __syncthreads(threadIdx.x == 40 ? 1 : 2); }, "barrier on line 1");
  refused([] { threadIdx.x != 7 ? void(__shfl_xor_sync(whole_warp, 1, 1)) : void(); },
          "another of its warp");
  refused([] { __shfl_xor_sync(0xffff, 1, 1); }, "only part of its warp");
  CHECK(stale_reads(true) == 0);
}

TEST_CASE("the emulator shows a copy that is read too early, or that goes astray", "[emulator]") {
  using namespace cuda::ptx;
  alignas(16) static constexpr std::array<float, 8> source{1};
  const auto first = [] { return *reinterpret_cast<float*>(shared_memory()); };
  bool early = false;
  bool late = false;
  const auto copy = [&] {
    copy_async(shared_memory(), source.data(), true);
    early |= first() == 1;
    wait_for_copies();
    late |= first() != 1;
  };
  run_grid(1, 32, copy, 16);
  CHECK_FALSE(early);
  CHECK_FALSE(late);
  const auto refused = [](void (*thread)()) {
    CHECK_THROWS_WITH(run_grid(1, 32, thread, 16), contains("16 aligned bytes"));
  };
  refused([] { copy_async(shared_memory() + 16, source.data(), true); });
  refused([] { copy_async(shared_memory(), &source[1], true); });
}

TEST_CASE("a misaligned vector ends the process", "[emulator]") {
  const auto survives_load_at = [](int element) {
    const pid_t child = fork();
    if (child == 0) {
      alignas(16) std::array<std::byte, 64> memory{};
      close(STDERR_FILENO);
      const cuda::PackedBf16 x({memory.data(), DType::bf16});
      _exit(x.load(element)[0] == 0 ? 0 : 2);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    return status == 0;
  };
  CHECK(survives_load_at(8));
  CHECK_FALSE(survives_load_at(4));
}

TEST_CASE("a write past an operand is reported", "[emulator]") {
  TestGpu gpu;
  const Kernel fill{kernel::fill(0), {Tensor::dense(DType::f32, {10})}};
  CHECK_THROWS_WITH(gpu.launch(fill, {Bytes(36)}), contains("writes past operand 0"));
}

}  // namespace
}  // namespace ppl::testing
