#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

namespace ppl {

// A count that only grows, and that threads wait for. A wait never spins.
class Counter {
 public:
  void advance_to(uint64_t count) {
    count_ = count;
    if (count >= next_wanted_) wake();
  }

  bool has_reached(uint64_t count) const { return count_ >= count; }

  // Returns the count, which may be higher.
  uint64_t wait_for(uint64_t count) {
    while (!has_reached(count)) sleep(count);
    return count_;
  }

 private:
  static constexpr uint64_t never = std::numeric_limits<uint64_t>::max();

  void wake();
  void sleep(uint64_t wanted);

  std::atomic<uint64_t> count_ = 0;
  std::atomic<uint64_t> next_wanted_ = never;
  std::atomic<uint32_t> wakes_ = 0;
};

}  // namespace ppl
