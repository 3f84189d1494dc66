#pragma once

#include <span>
#include <string>

#include "runtime/data/samples.h"
#include "runtime/data/shard.h"

namespace ppl {

// The samples of one source.
class SourceSamples : public Samples {
 public:
  // Takes its shuffle, or its random tokens, from the stream of this number.
  virtual void use_stream(size_t number) = 0;

  // Tells its tokens from those of other sources, wherever their files lie.
  virtual std::string fingerprint() const = 0;

  // It may read all the tokens. Endless ones have an empty census.
  virtual Census census() const { return {}; }
  virtual Conventions conventions() const { return {}; }
};

// One or more sources, each taken in its own order, and each for its share of the samples.
//
// The list is halved again and again, and two halves are interleaved as evenly as a line's pixels
// are: of any first n samples, the first half has n * share, rounded. So no table is needed.
class Blend final : public Samples {
 public:
  struct Source {
    std::unique_ptr<SourceSamples> samples;
    double weight = 1;
  };

  explicit Blend(std::vector<Source> sources);

  void read(int64_t index, Sample& sample) const override;
  bool masks() const override { return masks_; }
  std::optional<int64_t> epoch() const override;

  SourceSamples& source(size_t index) const { return *sources_[index].samples; }

  // How far each source has come before this index.
  std::vector<int64_t> counts_at(int64_t index) const;

  // From this index on, each source goes on from its count, which other weights may have led to.
  void resume(int64_t index, std::span<const int64_t> counts);

 private:
  // A source's turns from `turn` on take samples that lie `shift` further.
  struct Jump {
    int64_t turn = 0;
    int64_t shift = 0;
  };

  void share_out(size_t begin, size_t end);
  int64_t of_first_half(size_t middle, int64_t samples) const;
  void count_turns(size_t begin, size_t end, int64_t samples, std::vector<int64_t>& turns) const;
  int64_t place_of(size_t source, int64_t turn) const;

  std::vector<Source> sources_;
  std::vector<uint64_t> shares_;  // Of a first half, by the source that follows it.
  std::vector<Jump> jumps_;
  bool masks_ = false;
};

// A source with examples is packed, if they are to be whole. Of any other, unshuffled, sample k is
// tokens[k * seq_len, (k + 1) * seq_len], both ends included. When the whole samples run out, the
// next epoch starts over. Shuffling permutes each epoch anew.
//
// Throws RunError if a glob matches nothing, a file can't be read or is damaged, the data makes no
// sample, or a token is outside the vocabulary.
std::unique_ptr<Blend> open_blend(const DataSource& source, const Sampling& sampling);

}  // namespace ppl
