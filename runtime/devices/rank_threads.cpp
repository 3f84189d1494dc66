#include "runtime/devices/rank_threads.h"

#include <utility>

namespace ppl {

RankThreads::RankThreads(size_t ranks) {
  threads_.reserve(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) {
    threads_.emplace_back([this, rank](const std::stop_token& stop) { serve(stop, rank); });
  }
}

void RankThreads::run(const Task& task, const std::function<void()>& meanwhile) {
  std::unique_lock lock(mutex_);
  task_ = &task;
  busy_ = threads_.size();
  ++round_;
  started_.notify_all();
  if (meanwhile) {
    lock.unlock();
    meanwhile();
    lock.lock();
  }
  finished_.wait(lock, [&] { return busy_ == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void RankThreads::serve(const std::stop_token& stop, size_t rank) {
  std::unique_lock lock(mutex_);
  for (uint64_t served = 0; started_.wait(lock, stop, [&] { return round_ > served; }); ++served) {
    lock.unlock();
    std::exception_ptr failure;
    try {
      (*task_)(rank);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure_) failure_ = failure;
    if (--busy_ == 0) finished_.notify_one();
  }
}

}  // namespace ppl
