#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ppl::standin {

// The end of a stream's `count`th piece of work.
struct Point {
  size_t stream = 0;
  uint64_t count = 0;
};

// A vector clock: for each stream, how much of its work is sure to have ended.
class Clock {
 public:
  Point at(size_t stream) const { return {stream, stream < counts_.size() ? counts_[stream] : 0}; }
  bool follows(Point point) const { return at(point.stream).count >= point.count; }

  Point tick(size_t stream) {
    counts_.resize(std::max(counts_.size(), stream + 1));
    return {stream, ++counts_[stream]};
  }

  void join(const Clock& other) {
    counts_.resize(std::max(counts_.size(), other.counts_.size()));
    for (size_t i = 0; i < other.counts_.size(); ++i) {
      counts_[i] = std::max(counts_[i], other.counts_[i]);
    }
  }

 private:
  std::vector<uint64_t> counts_;
};

}  // namespace ppl::standin
