#pragma once

#include <deque>

#include "runtime/data/corpus.h"
#include "runtime/data/samples.h"

namespace ppl {

// Which of a corpus's tokens each sample holds, when no example may be cut. An example is a
// document with tokens that don't count. It takes 8 bytes for each example, and 4 for each sample.
class Packing {
 public:
  // An example, or a stretch of the other documents that lie between two examples.
  struct Item {
    uint64_t first : 39;
    uint64_t size : 24;
    uint64_t runs_on : 1;  // The token after its last is that one's target.
  };

  // Reads the whole corpus. Throws RunError for an example that is too long, if those are refused.
  Packing(const Corpus& corpus, const Sampling& sampling);

  const Census& census() const { return census_; }

  // Of a sample, from the first up to the second.
  std::pair<size_t, size_t> items_of(int64_t sample) const {
    return {starts_[sample], starts_[sample + 1]};
  }
  Item item(size_t index) const { return items_[index]; }

 private:
  void fill_samples(std::deque<Item> waiting, int64_t seq_len);

  std::deque<Item> items_;  // A deque grows without a copy, which would double the memory.
  std::deque<uint32_t> starts_{0};
  Census census_;
};

}  // namespace ppl
