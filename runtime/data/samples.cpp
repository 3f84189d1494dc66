#include "runtime/data/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "kernels/philox.h"
#include "runtime/data/blend.h"
#include "runtime/data/corpus.h"
#include "runtime/data/packing.h"
#include "runtime/data/permutation.h"
#include "support/error.h"

namespace ppl {
namespace {

Philox stream_of(uint64_t seed, const std::string& name, size_t number) {
  return random_stream(seed, number == 0 ? name : name + "." + std::to_string(number));
}

// What the two ways of making samples of a corpus share.
class CorpusSamples : public SourceSamples {
 public:
  CorpusSamples(Corpus corpus, const Sampling& sampling)
      : corpus_(std::move(corpus)), sampling_(sampling) {}

  bool masks() const override { return corpus_.masks(); }
  Conventions conventions() const override { return corpus_.conventions(); }
  std::string fingerprint() const override { return corpus_.fingerprint(); }
  void use_stream(size_t number) override {
    order_ = stream_of(sampling_.seed, "data.shuffle", number);
  }

 protected:
  // Which of an epoch's samples comes at this index.
  int64_t choose(int64_t index) const {
    const int64_t count = epoch().value();
    return sampling_.shuffle ? permute(index % count, count, order_, index / count) : index % count;
  }

  // Writes `size` tokens into the sample from `at` on, where a new document starts. The last has a
  // target only if it `runs_on`.
  void copy(int64_t first, int64_t size, bool runs_on, int64_t at, Sample& sample) const {
    const int64_t start = at;
    int32_t document = next_document(sample, at);
    bool ended = false;
    sample.targets[start + size - 1] = 0;
    sample.counts[start + size - 1] = 0;
    corpus_.read(first, first + size + (runs_on ? 1 : 0), [&](const Token& token) {
      if (at > start) {
        sample.targets[at - 1] = token.id;
        sample.counts[at - 1] = token.counts ? 1 : 0;
        if (*sampling_.isolated && (ended || token.begins)) ++document;
      }
      if (at < start + size) {
        sample.tokens[at] = token.id;
        sample.documents[at] = document;
      }
      ended = token.ends;
      ++at;
    });
  }

  int32_t next_document(const Sample& sample, int64_t at) const {
    return at > 0 && *sampling_.isolated ? sample.documents[at - 1] + 1 : 0;
  }

  Corpus corpus_;
  Sampling sampling_;

 private:
  Philox order_{};
};

// Windows over a corpus, in which documents follow each other with no padding.
class StreamedSamples : public CorpusSamples {
 public:
  StreamedSamples(Corpus corpus, const Sampling& sampling)
      : CorpusSamples(std::move(corpus), sampling) {
    if (corpus_.size() > sampling.seq_len) return;
    throw RunError("{} holds {} tokens, and one sample needs {} (seq_len + 1)", corpus_.name(),
                   corpus_.size(), sampling.seq_len + 1);
  }

  void read(int64_t index, Sample& sample) const override {
    copy(choose(index) * sampling_.seq_len, sampling_.seq_len, true, 0, sample);
    sample.padding = 0;
  }

  std::optional<int64_t> epoch() const override { return (corpus_.size() - 1) / sampling_.seq_len; }

  Census census() const override {
    const int64_t tokens = *epoch() * sampling_.seq_len;
    Census census{.samples = *epoch(), .tokens = tokens, .counted = tokens};
    if (!corpus_.knows_documents()) return census;
    int64_t at = 0;
    bool ended = true;
    census.documents = 0;
    corpus_.read(0, tokens + 1, [&](const Token& token) {
      if (ended || token.begins) ++*census.documents;
      if (at++ > 0 && !token.counts) --census.counted;
      ended = token.ends;
    });
    return census;
  }
};

// Whole examples, several to a sample, and then padding.
class PackedSamples : public CorpusSamples {
 public:
  PackedSamples(Corpus corpus, const Sampling& sampling)
      : CorpusSamples(std::move(corpus), sampling), packing_(corpus_, sampling) {}

  void read(int64_t index, Sample& sample) const override {
    int64_t at = 0;
    for (auto [i, end] = packing_.items_of(choose(index)); i < end; ++i) {
      const Packing::Item item = packing_.item(i);
      copy(item.first, item.size, item.runs_on, at, sample);
      at += item.size;
    }
    const auto pad = [&](auto& field, auto value) {
      std::fill(field.begin() + at, field.end(), value);
    };
    pad(sample.documents, next_document(sample, at));
    pad(sample.tokens, 0);
    pad(sample.targets, 0);
    pad(sample.counts, 0);
    sample.padding = sampling_.seq_len - at;
  }

  std::optional<int64_t> epoch() const override { return packing_.census().samples; }
  Census census() const override { return packing_.census(); }

 private:
  Packing packing_;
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
    sample.padding = 0;
  }

  bool masks() const override { return false; }
  void use_stream(size_t number) override { random_ = stream_of(seed_, "data.random", number); }
  std::string fingerprint() const override { return "endless"; }

 private:
  uint64_t vocabulary_;
  uint64_t seed_;
  Philox random_{};
};

std::unique_ptr<SourceSamples> open_ingredient(const Ingredient& source, Sampling sampling,
                                               Opening& opening) {
  if (std::holds_alternative<RandomSource>(source.kind))
    return std::make_unique<RandomSamples>(sampling);
  sampling.isolated = opening.isolated = sampling.isolated.value_or(source.has_rows());
  Corpus corpus(source, opening);
  if (!corpus.masks()) return std::make_unique<StreamedSamples>(std::move(corpus), sampling);

  const std::string name = corpus.name();
  std::unique_ptr<SourceSamples> samples;
  if (sampling.whole_examples) {
    samples = std::make_unique<PackedSamples>(std::move(corpus), sampling);
  } else {
    samples = std::make_unique<StreamedSamples>(std::move(corpus), sampling);
    if (!source.text()) return samples;  // To count would read all of a token file.
  }
  const Census census = samples->census();
  if (census.counted > 0) return samples;
  throw RunError("no token of {} counts in the loss{}", name,
                 census.too_long > 0
                     ? fmt::format(" once {} examples longer than `seq_len` are cut or dropped",
                                   census.too_long)
                     : ": a prompt doesn't, nor any role but the assistant");
}

}  // namespace

std::unique_ptr<Blend> open_blend(const DataSource& source, const Sampling& sampling) {
  Opening opening{sampling.vocabulary};
  std::vector<Blend::Source> sources;
  for (const Ingredient& ingredient : source.ingredients) {
    sources.push_back({open_ingredient(ingredient, sampling, opening), ingredient.weight});
    sources.back().samples->use_stream(sources.size() - 1);
  }
  return std::make_unique<Blend>(std::move(sources));
}

}  // namespace ppl
