#pragma once

#include <compare>
#include <cstdint>
#include <limits>

namespace ppl {

// Plans compare by this, and the lower is the better: those that fit by their time, and after all
// of them, the others by their memory.
struct Score {
  bool overflows = true;
  double amount = std::numeric_limits<double>::infinity();

  static Score of(double seconds, int64_t peak_bytes, int64_t memory_bytes) {
    if (peak_bytes <= memory_bytes) return {false, seconds};
    return {true, static_cast<double>(peak_bytes)};
  }
  auto operator<=>(const Score&) const = default;
};

}  // namespace ppl
