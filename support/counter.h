#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <mutex>

namespace ppl {

// A count that only grows, and that threads wait for.
class Counter {
 public:
  void advance_to(uint64_t count) {
    {
      const std::lock_guard lock(mutex_);
      count_ = count;
      if (count < next_wanted_) return;
      next_wanted_ = std::numeric_limits<uint64_t>::max();
    }
    reached_.notify_all();
  }

  bool has_reached(uint64_t count) const { return count_ >= count; }

  // Returns the count, which may be higher.
  uint64_t wait_for(uint64_t count) {
    if (has_reached(count)) return count_;
    std::unique_lock lock(mutex_);
    while (count_ < count) {
      next_wanted_ = std::min(next_wanted_, count);
      reached_.wait(lock);
    }
    return count_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable reached_;
  std::atomic<uint64_t> count_ = 0;
  uint64_t next_wanted_ = std::numeric_limits<uint64_t>::max();
};

}  // namespace ppl
