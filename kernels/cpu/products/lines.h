#pragma once

#include <algorithm>

#include "kernels/cpu/products/multiplier.h"

namespace ppl::cpu {

// The cache lines of some runs, one after another, and then the last for ever.
class Lines {
 public:
  explicit Lines(const Runs& runs)
      : run_(runs.first),
        last_run_(runs.first + std::max<int64_t>(runs.count - 1, 0) * runs.stride),
        bytes_(runs.bytes),
        stride_(runs.stride) {}

  const std::byte* next() {
    const std::byte* const line = run_ + at_;
    at_ += line_bytes;
    if (at_ >= bytes_) {
      at_ = 0;
      run_ = std::min(run_ + stride_, last_run_);
    }
    return line;
  }

 private:
  static constexpr int64_t line_bytes = 64;

  const std::byte* run_;
  const std::byte* last_run_;
  int64_t bytes_, stride_;
  int64_t at_ = 0;
};

}  // namespace ppl::cpu
