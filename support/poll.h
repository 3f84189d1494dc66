#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace ppl {

// Asks until the answer is yes, and sleeps in between. A pause is an eighth of the wait so far, so
// a short wait ends soon and a long one costs next to nothing.
template <typename Condition>
void poll_until(std::chrono::nanoseconds longest_pause, Condition condition) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    std::this_thread::sleep_for(std::min(waited / 8, longest_pause));
  }
}

}  // namespace ppl
