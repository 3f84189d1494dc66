#pragma once

#include <atomic>
#include <cstdint>

#include "support/counter.h"

namespace ppl {

// Unlike std::barrier it never spins, which matters when ranks outnumber cores.
class Barrier {
 public:
  explicit Barrier(size_t parties) : parties_(parties) {}

  void arrive_and_wait() {
    const uint64_t arrival = arrivals_++;
    const uint64_t round = arrival / parties_ + 1;
    if (arrival % parties_ == parties_ - 1) {
      rounds_.advance_to(round);
    } else {
      rounds_.wait_for(round);
    }
  }

 private:
  size_t parties_;
  std::atomic<uint64_t> arrivals_ = 0;
  Counter rounds_;
};

}  // namespace ppl
