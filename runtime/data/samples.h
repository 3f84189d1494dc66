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
  int64_t padding = 0;          // The last positions, which hold no token of the data.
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

// What becomes of an example that has more than `seq_len` tokens.
enum class TooLong : uint8_t { refuse, truncate, drop };

struct Sampling {
  int64_t seq_len = 0;
  int64_t vocabulary = 0;  // Every token must be below it.
  bool shuffle = true;
  uint64_t seed = 0;
  // Whether samples tell their documents apart. By default, those of a source with rows do.
  std::optional<bool> isolated;
  bool whole_examples = true;
  TooLong too_long = TooLong::refuse;
};

// What an epoch of a source holds.
struct Census {
  std::optional<int64_t> documents;  // Unknown for a token file whose documents are joined.
  int64_t samples = 0;
  int64_t tokens = 0;   // Of the data, so the samples have these and the padding.
  int64_t counted = 0;  // Targets.
  int64_t padding = 0;
  int64_t too_long = 0;        // Examples that are truncated or dropped.
  int64_t without_target = 0;  // Examples that are left out, since nothing of them counts.
};

struct DataSource;

}  // namespace ppl
