// Ranks that outnumber the cores spend much of their time here. A condition variable would take
// another system call for each wait, and std::atomic's own wait spins first.

#include "support/counter.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace ppl {

void Counter::wake() {
  next_wanted_ = never;
  ++wakes_;
  syscall(SYS_futex, &wakes_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

// Whoever forgets this thread's wish then changes `wakes_`, which ends or prevents the sleep.
void Counter::sleep(uint64_t wanted) {
  const uint32_t wakes = wakes_;
  uint64_t next = next_wanted_;
  while (wanted < next && !next_wanted_.compare_exchange_weak(next, wanted)) {
  }
  if (!has_reached(wanted)) syscall(SYS_futex, &wakes_, FUTEX_WAIT_PRIVATE, wakes, nullptr);
}

}  // namespace ppl
