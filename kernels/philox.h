#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ppl {

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
// All of ppl's randomness comes from it, so a draw depends on its position and on nothing that
// ran before.
struct Philox {
  static constexpr int rounds = 10;
  static constexpr std::array<uint32_t, 2> multipliers{0xD2511F53, 0xCD9E8D57};
  static constexpr std::array<uint32_t, 2> key_steps{0x9E3779B9, 0xBB67AE85};

  uint64_t key;

  // 128 random bits for the counter (low, high).
  constexpr std::array<uint32_t, 4> operator()(uint64_t low, uint64_t high) const {
    std::array c{static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32),
                 static_cast<uint32_t>(high), static_cast<uint32_t>(high >> 32)};
    std::array k{static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32)};
    for (int round = 0; round < rounds; ++round) {
      const uint64_t a = uint64_t{multipliers[0]} * c[0];
      const uint64_t b = uint64_t{multipliers[1]} * c[2];
      c = {static_cast<uint32_t>(b >> 32) ^ c[1] ^ k[0], static_cast<uint32_t>(b),
           static_cast<uint32_t>(a >> 32) ^ c[3] ^ k[1], static_cast<uint32_t>(a)};
      k = {k[0] + key_steps[0], k[1] + key_steps[1]};
    }
    return c;
  }
};

// The generator of one consumer of randomness: a weight or an op, by its path, or the data.
constexpr Philox random_stream(uint64_t seed, std::string_view name) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  const auto bits = Philox{seed}(hash, 0);
  return {uint64_t{bits[1]} << 32 | bits[0]};
}

}  // namespace ppl
