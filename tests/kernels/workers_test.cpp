#include "kernels/cpu/workers.h"

#include <algorithm>
#include <chrono>
#include <latch>

#include "tests/catch.h"

namespace ppl::cpu {
namespace {

TEST_CASE("each task runs once, and a worker runs one at a time") {
  const int threads = GENERATE(1, 2, 5);
  Workers workers(threads);
  CHECK(workers.threads() == threads);
  std::vector<std::atomic<bool>> busy(threads);
  std::atomic<bool> overlapped = false;
  for (int loop = 0; loop < 2000; ++loop) {
    std::vector<int> runs(loop % 9);
    workers.run(std::ssize(runs), [&](int64_t task, int worker) {
      if (busy[worker].exchange(true)) overlapped = true;
      ++runs[task];
      busy[worker] = false;
    });
    REQUIRE(std::ranges::count(runs, 1) == std::ssize(runs));
  }
  CHECK_FALSE(overlapped);
}

TEST_CASE("sleeping workers wake, and wake a caller that has gone to sleep") {
  constexpr std::chrono::milliseconds nap{5};
  Workers workers(3);
  for (int loop = 0; loop < 3; ++loop) {
    std::this_thread::sleep_for(nap);
    std::latch all_awake(3);
    std::atomic<int> done = 0;
    workers.run(3, [&](int64_t /*task*/, int worker) {
      all_awake.arrive_and_wait();
      if (worker != 0) std::this_thread::sleep_for(nap);
      ++done;
    });
    CHECK(done == 3);
  }
}

TEST_CASE("a lone task runs on the calling thread") {
  Workers workers(2);
  std::thread::id runner;
  workers.run(1, [&](int64_t /*task*/, int /*worker*/) { runner = std::this_thread::get_id(); });
  CHECK(runner == std::this_thread::get_id());
}

}  // namespace
}  // namespace ppl::cpu
