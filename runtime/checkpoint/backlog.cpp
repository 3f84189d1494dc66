#include "runtime/checkpoint/backlog.h"

#include <utility>

namespace ppl {

Backlog::Backlog(int64_t most_bytes)
    : most_bytes_(most_bytes), thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void Backlog::add(int64_t bytes, std::function<void()> task) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return tasks_.empty() || bytes_ < most_bytes_; });
  if (!failure_.empty()) return;
  tasks_.push_back({bytes, std::move(task)});
  bytes_ += bytes;
  changed_.notify_all();
}

void Backlog::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return tasks_.empty(); });
}

std::string Backlog::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Backlog::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
    std::function<void()> run = std::move(tasks_.front().run);
    lock.unlock();
    std::string failure;
    try {
      std::exchange(run, nullptr)();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    bytes_ -= tasks_.front().bytes;
    tasks_.pop_front();
    if (!failure.empty()) {
      failure_ = failure;
      tasks_.clear();
    }
    changed_.notify_all();
  }
}

}  // namespace ppl
