#include "kernels/cpu/workers.h"

#include <chrono>

#include "kernels/cpu/flush_denormals.h"

namespace ppl::cpu {
namespace {

// About what a sleep and a wake-up cost, and longer than the gap between two kernels of a job.
constexpr std::chrono::microseconds patience{100};

}  // namespace

Workers::Workers(int threads) {
  try {
    for (int worker = 1; worker < threads; ++worker) {
      others_.emplace_back([this, worker] { serve(worker); });
    }
  } catch (...) {
    closing_ = true;
    wake(work_arrived_);
    throw;
  }
}

Workers::~Workers() {
  closing_ = true;
  wake(work_arrived_);
}

// Yielding rather than pausing leaves the core to other ranks when there are more ranks than cores.
template <class Ready>
void Workers::wait(std::condition_variable& sleepers, const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) {
      std::unique_lock lock(mutex_);
      sleepers.wait(lock, ready);
      return;
    }
    std::this_thread::yield();
  }
}

// Passing through the mutex keeps the signal from falling between a sleeper's test and its sleep.
void Workers::wake(std::condition_variable& sleepers) {
  mutex_.lock();
  mutex_.unlock();
  sleepers.notify_all();
}

// The caller waits for tasks and not for workers, so one that is slow to wake delays nothing.
void Workers::run(const Loop& loop) {
  if (loop.tasks == 1 || others_.empty()) {
    for (int64_t task = 0; task < loop.tasks; ++task) loop.call(loop.body, task, 0);
    return;
  }
  loop_ = loop;
  unfinished_ = loop.tasks;
  unclaimed_ = loop.tasks;
  wake(work_arrived_);
  take_tasks(0);
  wait(work_finished_, [this] { return unfinished_ == 0; });
}

void Workers::serve(int worker) {
  const FlushDenormals flush;
  while (!closing_) {
    wait(work_arrived_, [this] { return unclaimed_ > 0 || closing_; });
    take_tasks(worker);
  }
}

void Workers::take_tasks(int worker) {
  for (int64_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    loop_.call(loop_.body, loop_.tasks - left, worker);
    if (--unfinished_ == 0 && worker != 0) wake(work_finished_);
    left = unclaimed_;
  }
}

}  // namespace ppl::cpu
