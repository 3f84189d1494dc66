#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace ppl {

// Unlike std::barrier it never spins, which matters when ranks outnumber cores.
class Barrier {
 public:
  explicit Barrier(size_t parties) : parties_(parties) {}

  void arrive_and_wait() {
    std::unique_lock lock(mutex_);
    if (++arrived_ < parties_) {
      released_.wait(lock, [this, round = round_] { return round_ != round; });
      return;
    }
    arrived_ = 0;
    ++round_;
    released_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  size_t parties_;
  size_t arrived_ = 0;
  uint64_t round_ = 0;
};

}  // namespace ppl
