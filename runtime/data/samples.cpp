#include "runtime/data/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "kernels/philox.h"
#include "runtime/data/blend.h"
#include "runtime/data/corpus.h"
#include "runtime/data/permutation.h"
#include "runtime/files/checksum.h"

namespace ppl {
namespace {

Philox stream_of(uint64_t seed, const std::string& name, size_t number) {
  return random_stream(seed, number == 0 ? name : name + "." + std::to_string(number));
}

// Windows over a corpus, in which documents follow each other with no padding.
class PackedSamples : public SourceSamples {
 public:
  PackedSamples(Corpus corpus, const Sampling& sampling)
      : corpus_(std::move(corpus)),
        sampling_(sampling),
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
  void use_stream(size_t number) override {
    order_ = stream_of(sampling_.seed, "data.shuffle", number);
  }

  // Checkpoints hold it, so it must never be computed in another way.
  std::string fingerprint() const override {
    constexpr int64_t hashed_tokens = 1 << 16;
    std::vector<int32_t> ids;
    corpus_.read(0, std::min(corpus_.size(), hashed_tokens),
                 [&](const Token& token) { ids.push_back(token.id); });
    return fmt::format("{} tokens, {}", corpus_.size(),
                       Checksum().add(std::as_bytes(std::span(ids))).text());
  }

 private:
  Corpus corpus_;
  Sampling sampling_;
  Philox order_{};
  int64_t count_;
};

// Each is one document.
class RandomSamples : public SourceSamples {
 public:
  explicit RandomSamples(const Sampling& sampling)
      : vocabulary_(sampling.vocabulary), seed_(sampling.seed) {}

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
  void use_stream(size_t number) override { random_ = stream_of(seed_, "data.random", number); }
  std::string fingerprint() const override { return "endless"; }

 private:
  uint64_t vocabulary_;
  uint64_t seed_;
  Philox random_{};
};

std::unique_ptr<SourceSamples> open_ingredient(const Ingredient& source, const Sampling& sampling,
                                               Opening& opening) {
  if (std::holds_alternative<RandomSource>(source.kind))
    return std::make_unique<RandomSamples>(sampling);
  return std::make_unique<PackedSamples>(Corpus(source, sampling.seq_len + 1, opening), sampling);
}

}  // namespace

std::unique_ptr<Blend> open_blend(const DataSource& source, const Sampling& sampling) {
  Opening opening{sampling.vocabulary, sampling.isolated};
  std::vector<Blend::Source> sources;
  for (const Ingredient& ingredient : source.ingredients) {
    sources.push_back({open_ingredient(ingredient, sampling, opening), ingredient.weight});
    sources.back().samples->use_stream(sources.size() - 1);
  }
  return std::make_unique<Blend>(std::move(sources));
}

std::unique_ptr<Samples> open_samples(const DataSource& source, const Sampling& sampling) {
  return open_blend(source, sampling);
}

}  // namespace ppl
