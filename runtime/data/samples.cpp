#include "runtime/data/samples.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/philox.h"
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

// Two sequences, interleaved as evenly as a line's pixels are: of any first n samples, the first
// sequence has n * share, rounded. So no table is needed, and each is taken in its own order.
class BlendedSamples : public Samples {
 public:
  BlendedSamples(std::unique_ptr<Samples> first, std::unique_ptr<Samples> second, double share)
      : first_(std::move(first)),
        second_(std::move(second)),
        share_(static_cast<uint64_t>(std::ldexp(share, fraction_bits))),
        masks_(first_->masks() || second_->masks()) {}

  void read(int64_t index, Sample& sample) const override {
    const int64_t before = of_first(index);
    if (of_first(index + 1) > before) {
      first_->read(before, sample);
    } else {
      second_->read(index - before, sample);
    }
  }

  bool masks() const override { return masks_; }

  std::optional<int64_t> epoch() const override {
    const std::optional<int64_t> first = first_->epoch();
    const std::optional<int64_t> second = second_->epoch();
    return first && second ? std::optional(*first + *second) : std::nullopt;
  }

 private:
  static constexpr int fraction_bits = 62;

  int64_t of_first(int64_t samples) const {
    constexpr uint64_t half = uint64_t{1} << (fraction_bits - 1);
    return static_cast<int64_t>((static_cast<__uint128_t>(samples) * share_ + half) >>
                                fraction_bits);
  }

  std::unique_ptr<Samples> first_;
  std::unique_ptr<Samples> second_;
  uint64_t share_;
  bool masks_;
};

double weight_of(std::span<const Ingredient> sources) {
  double weight = 0;
  for (const Ingredient& source : sources) weight += source.weight;
  return weight;
}

// `number` is that of the first of these in the whole blend. Each has random streams of its own.
std::unique_ptr<Samples> open_blend(std::span<const Ingredient> sources, size_t number,
                                    const Sampling& sampling, Opening& opening) {
  if (const size_t half = sources.size() / 2; half > 0) {
    auto first = open_blend(sources.first(half), number, sampling, opening);
    auto second = open_blend(sources.subspan(half), number + half, sampling, opening);
    return std::make_unique<BlendedSamples>(std::move(first), std::move(second),
                                            weight_of(sources.first(half)) / weight_of(sources));
  }
  const auto stream = [&](const std::string& name) {
    return random_stream(sampling.seed, number == 0 ? name : name + "." + std::to_string(number));
  };
  if (std::holds_alternative<RandomSource>(sources[0].kind))
    return std::make_unique<RandomSamples>(sampling.vocabulary, stream("data.random"));
  return std::make_unique<PackedSamples>(Corpus(sources[0], sampling.seq_len + 1, opening),
                                         sampling, stream("data.shuffle"));
}

}  // namespace

std::unique_ptr<Samples> open_samples(const DataSource& source, const Sampling& sampling) {
  Opening opening{sampling.vocabulary, sampling.isolated};
  return open_blend(source.ingredients, 0, sampling, opening);
}

}  // namespace ppl
