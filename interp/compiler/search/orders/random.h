#pragma once

#include <bit>
#include <cstdint>

namespace ppl {

// SplitMix64. The standard library's distributions differ between its implementations, and every
// rank must draw the same numbers.
class Random {
 public:
  // In [0, count).
  int below(int count) { return static_cast<int>((next() >> 32) * count >> 32); }

  // In [low, high).
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(static_cast<int64_t>(next() >> 11)) * 0x1p-53;
  }

  // Each further unit is half as likely, as in an exponential distribution. It calls no logarithm,
  // whose last bit depends on the C library.
  double decaying() {
    const uint64_t bits = next();
    return std::countl_zero(bits) + static_cast<uint16_t>(bits) * 0x1p-16;
  }

 private:
  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  uint64_t state_ = 0;
};

}  // namespace ppl
