#include "runtime/data/samples.h"

#include <algorithm>
#include <array>

#include "kernels/philox.h"
#include "runtime/data/blend.h"
#include "runtime/data/corpus.h"
#include "runtime/data/permutation.h"

namespace ppl {
namespace {

// Windows over a corpus, in which documents follow each other with no padding.
class PackedSamples : public Samples {
 public:
  PackedSamples(Corpus corpus, const Sampling& sampling, Philox order)
      : corpus_(std::move(corpus)),
        sampling_(sampling),
        order_(order),
        count_((corpus_.size() - 1) / sampling.seq_len) {}

  void read(int64_t index, Sample& sample) const override {
    int64_t window = index % count_;
    if (sampling_.shuffle) window = permute(window, count_, order_, index / count_);
    const int64_t length = sampling_.seq_len;
    int64_t i = 0;
    int32_t document = 0;
    bool ended = false;
    corpus_.read(window * length, (window + 1) * length + 1, [&](const Token& token) {
      if (i > 0) {
        sample.targets[i - 1] = token.id;
        sample.counts[i - 1] = token.counts ? 1 : 0;
        if (sampling_.isolated && (ended || token.begins)) ++document;
      }
      if (i < length) {
        sample.tokens[i] = token.id;
        sample.documents[i] = document;
      }
      ended = token.ends;
      ++i;
    });
  }

  bool masks() const override { return corpus_.masks(); }
  std::optional<int64_t> epoch() const override { return count_; }

 private:
  Corpus corpus_;
  Sampling sampling_;
  Philox order_;
  int64_t count_;
};

// Each is one document.
class RandomSamples : public Samples {
 public:
  RandomSamples(int64_t vocabulary, Philox random) : vocabulary_(vocabulary), random_(random) {}

  void read(int64_t index, Sample& sample) const override {
    const size_t length = sample.tokens.size();
    std::array<uint32_t, 4> bits{};
    for (size_t i = 0; i <= length; ++i) {
      if (i % bits.size() == 0) bits = random_(i / bits.size(), index);
      const auto id = static_cast<int32_t>(bits[i % bits.size()] * vocabulary_ >> 32);
      if (i > 0) sample.targets[i - 1] = id;
      if (i < length) sample.tokens[i] = id;
    }
    std::ranges::fill(sample.documents, 0);
    std::ranges::fill(sample.counts, 1);
  }

  bool masks() const override { return false; }

 private:
  uint64_t vocabulary_;
  Philox random_;
};

// `number` is its place in the blend. Each has random streams of its own.
std::unique_ptr<Samples> open_ingredient(const Ingredient& source, size_t number,
                                         const Sampling& sampling, Opening& opening) {
  const auto stream = [&](const std::string& name) {
    return random_stream(sampling.seed, number == 0 ? name : name + "." + std::to_string(number));
  };
  if (std::holds_alternative<RandomSource>(source.kind))
    return std::make_unique<RandomSamples>(sampling.vocabulary, stream("data.random"));
  return std::make_unique<PackedSamples>(Corpus(source, sampling.seq_len + 1, opening), sampling,
                                         stream("data.shuffle"));
}

}  // namespace

std::unique_ptr<Blend> open_blend(const DataSource& source, const Sampling& sampling) {
  Opening opening{sampling.vocabulary, sampling.isolated};
  std::vector<Blend::Source> sources;
  for (const Ingredient& ingredient : source.ingredients) {
    sources.push_back(
        {open_ingredient(ingredient, sources.size(), sampling, opening), ingredient.weight});
  }
  return std::make_unique<Blend>(std::move(sources));
}

std::unique_ptr<Samples> open_samples(const DataSource& source, const Sampling& sampling) {
  return open_blend(source, sampling);
}

}  // namespace ppl
