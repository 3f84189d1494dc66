#pragma once

#include <cstdint>
#include <span>

namespace ppl {

// Chooses a token from its logits.
struct Sampler {
  double temperature = 0;  // At 0 it takes the likeliest, and of equals the first.
  double top_p = 1;
  uint64_t seed = 0;

  // Throws a Diagnostic for a value that is out of range.
  void check() const;

  // The draw follows from the seed and the token's position. Some logit is finite, and none is NaN.
  int32_t choose(std::span<const float> logits, int64_t position) const;
};

}  // namespace ppl
