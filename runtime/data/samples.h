#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace ppl {

// One row of a batch. Each vector has an entry for each of the `seq_len` positions.
struct Sample {
  explicit Sample(int64_t seq_len)
      : tokens(seq_len), targets(seq_len), documents(seq_len), counts(seq_len, 1) {}

  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;
  // Counted from 0 within the sample. All are 0 unless documents are isolated.
  std::vector<int32_t> documents;
  std::vector<uint8_t> counts;  // 1 where the target counts in the loss, else 0.
};

// An endless sequence of samples, each a pure function of its index. Any thread may call these,
// and they allocate nothing. They throw RunError for data that turns out to be damaged.
class Samples {
 public:
  virtual ~Samples() = default;

  // Overwrites all of `sample`.
  virtual void read(int64_t index, Sample& sample) const = 0;

  // Whether any target may be left out of the loss. If not, a replica need not read the others'
  // samples to know how many count.
  virtual bool masks() const = 0;

  // The samples after which it starts over, if it does.
  virtual std::optional<int64_t> epoch() const { return std::nullopt; }
};

struct Sampling {
  int64_t seq_len = 0;
  int64_t vocabulary = 0;  // Every token must be below it.
  bool shuffle = true;
  uint64_t seed = 0;
  bool isolated = false;  // Whether samples tell their documents apart.
};

struct DataSource;

// Unshuffled, sample k is tokens[k * seq_len, (k + 1) * seq_len], both ends included. When the
// whole samples run out, the next epoch starts over. Shuffling permutes each epoch anew.
//
// Throws RunError if a glob matches nothing, a file can't be read or is damaged, the data is
// shorter than one sample, or a token is outside the vocabulary.
std::unique_ptr<Samples> open_samples(const DataSource& source, const Sampling& sampling);

}  // namespace ppl
