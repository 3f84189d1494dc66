#pragma once

// How the searches compare plans.

#include <compare>
#include <cstdint>
#include <limits>
#include <span>

namespace ppl {

// The share of a step that a plan must gain to be worth a tenth more memory, or any more than that.
// Less memory needs a gain in proportion. Two plans of one program have the same kernels, so most
// of the estimates' error cancels between them, and this is about what is left.
inline constexpr double least_gain_for_memory = 0.02;

constexpr int64_t a_tenth_less(int64_t bytes) { return bytes - bytes / 10; }

// The lower is the better: plans that fit by their time, and after all of them, the others by their
// memory.
struct Score {
  bool overflows = true;
  double amount = std::numeric_limits<double>::infinity();

  auto operator<=>(const Score&) const = default;
};

// What a plan takes.
struct Outcome {
  double seconds = 0;
  int64_t peak_bytes = 0;  // On its fullest rank.

  Score score(int64_t memory_bytes) const {
    if (peak_bytes <= memory_bytes) return {false, seconds};
    return {true, static_cast<double>(peak_bytes)};
  }

  // Whether it scores no worse, and gains enough for any more memory that it takes.
  bool is_as_good_as(const Outcome& other, int64_t memory_bytes) const;
};

// Of the plans that fit and are within least_gain_for_memory of the fastest, the fastest that is
// worth its memory beside each leaner one. If none fits, the leanest. Of equals, the first.
size_t choose_outcome(std::span<const Outcome> outcomes, int64_t memory_bytes);

}  // namespace ppl
