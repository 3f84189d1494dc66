#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/philox.h"

namespace ppl {

// Where `index` goes in a shuffle of [0, count). Each `epoch` has a shuffle of its own.
//
// It needs no table: a Feistel network permutes the numbers of an even count of bits, and is
// applied again until the result is below `count` ("cycle walking").
constexpr int64_t permute(int64_t index, int64_t count, Philox random, uint64_t epoch) {
  // Narrower halves, or fewer rounds, shuffle a handful of samples with a visible bias.
  constexpr int least_half_bits = 3;
  constexpr uint64_t rounds = 8;

  const auto limit = static_cast<uint64_t>(count);
  const int half_bits = std::max(least_half_bits, static_cast<int>(std::bit_width(limit) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (uint64_t round = 0; round < rounds; ++round) {
      const uint64_t left = value >> half_bits;
      const uint64_t right = value & mask;
      value = right << half_bits | (left ^ (random(round << 32 | right, epoch)[0] & mask));
    }
  } while (value >= limit);
  return static_cast<int64_t>(value);
}

}  // namespace ppl
