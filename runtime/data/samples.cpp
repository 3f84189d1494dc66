#include "runtime/data/samples.h"

#include <algorithm>
#include <array>
#include <set>

#include "kernels/philox.h"
#include "runtime/data/glob.h"
#include "runtime/data/permutation.h"
#include "runtime/data/source.h"
#include "runtime/error.h"
#include "runtime/files/input_file.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// A corpus may have more files than a process has descriptors. The rest are opened for each read.
constexpr size_t max_open_files = 16;

constexpr int64_t byte_values = 256;

// A file that several globs match is taken at the first.
std::vector<fs::path> match_files(const TextSource& source) {
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  for (const auto& [directory, pattern] : source.globs) {
    const std::vector<fs::path> matched = match_glob(directory, pattern);
    if (matched.empty()) {
      const fs::path whole = directory / pattern;
      std::error_code ignored;
      throw RunError("no file matches `{}`{}", whole.string(),
                     fs::is_directory(whole, ignored) ? ": it is a directory, so add `/*`" : "");
    }
    for (const fs::path& file : matched) {
      if (seen.insert(fs::absolute(file).lexically_normal()).second) files.push_back(file);
    }
  }
  return files;
}

class PlainSamples : public Samples {
 public:
  void read(int64_t index, Sample& sample) const override {
    std::vector<int32_t> tokens(sample.tokens.size() + 1);
    read_tokens(index, tokens);
    std::copy(tokens.begin(), tokens.end() - 1, sample.tokens.begin());
    std::copy(tokens.begin() + 1, tokens.end(), sample.targets.begin());
    std::ranges::fill(sample.documents, 0);
    std::ranges::fill(sample.counts, 1);
  }
  bool masks() const override { return false; }

 private:
  virtual void read_tokens(int64_t sample, std::span<int32_t> tokens) const = 0;
};

class TextSamples : public PlainSamples {
 public:
  TextSamples(const TextSource& source, const Sampling& sampling)
      : sampling_(sampling), order_(random_stream(sampling.seed, "data.shuffle")) {
    for (const fs::path& path : match_files(source)) {
      files_.emplace_back(path);
      if (files_.size() > max_open_files) files_.back().release();
      starts_.push_back(starts_.back() + files_.back().size());
    }
    count_ = (starts_.back() - 1) / sampling.seq_len;
    if (count_ < 1) {
      throw RunError("{} {} bytes of text, and one sample needs {} (seq_len + 1)",
                     files_.size() == 1
                         ? fmt::format("`{}` holds", files_[0].path().string())
                         : fmt::format("the {} files that match hold", files_.size()),
                     starts_.back(), sampling.seq_len + 1);
    }
    // Better now than hours into the run. With every byte a token, nothing need be read.
    if (sampling.vocabulary < byte_values) {
      for (const InputFile& file : files_) scan(file, 0, file.size(), [](std::byte /*token*/) {});
    }
  }

  std::optional<int64_t> epoch() const override { return count_; }

  void read_tokens(int64_t sample, std::span<int32_t> tokens) const override {
    int64_t index = sample % count_;
    if (sampling_.shuffle) index = permute(index, count_, order_, sample / count_);
    const int64_t begin = index * sampling_.seq_len;
    const int64_t end = begin + std::ssize(tokens);

    int32_t* out = tokens.data();
    size_t file = std::upper_bound(starts_.begin(), starts_.end(), begin) - starts_.begin() - 1;
    for (; starts_[file] < end; ++file) {
      scan(files_.at(file), std::max(begin, starts_[file]) - starts_[file],
           std::min(end, starts_[file + 1]) - starts_[file],
           [&](std::byte token) { *out++ = std::to_integer<int32_t>(token); });
    }
  }

 private:
  // Hands `take` the file's bytes [begin, end), each checked against the vocabulary.
  template <typename Take>
  void scan(const InputFile& file, int64_t begin, int64_t end, Take take) const {
    std::array<std::byte, 16384> buffer;
    while (begin < end) {
      const std::span chunk(buffer.data(), std::min<size_t>(buffer.size(), end - begin));
      file.read(begin, chunk);
      for (const std::byte token : chunk) {
        if (std::to_integer<int>(token) >= sampling_.vocabulary) {
          throw RunError("`{}` has the byte {} at offset {}, and the model's vocabulary is only {}",
                         file.path().string(), std::to_integer<int>(token), begin,
                         sampling_.vocabulary);
        }
        take(token);
        ++begin;
      }
    }
  }

  Sampling sampling_;
  Philox order_;
  std::vector<InputFile> files_;
  std::vector<int64_t> starts_{0};  // Of each file in the joined text, and then the text's end.
  int64_t count_ = 0;               // Samples in an epoch.
};

class RandomSamples : public PlainSamples {
 public:
  explicit RandomSamples(const Sampling& sampling)
      : vocabulary_(sampling.vocabulary), random_(random_stream(sampling.seed, "data.random")) {}

  void read_tokens(int64_t sample, std::span<int32_t> tokens) const override {
    std::array<uint32_t, 4> bits{};
    for (size_t position = 0; position < tokens.size(); ++position) {
      const size_t lane = position % bits.size();
      if (lane == 0) bits = random_(position / bits.size(), sample);
      tokens[position] = static_cast<int32_t>(bits[lane] * vocabulary_ >> 32);
    }
  }

 private:
  uint64_t vocabulary_;
  Philox random_;
};

}  // namespace

void Samples::read(int64_t index, std::span<int32_t> tokens) const {
  Sample sample(std::ssize(tokens) - 1);
  read(index, sample);
  std::ranges::copy(sample.tokens, tokens.begin());
  tokens.back() = sample.targets.back();
}

std::unique_ptr<Samples> open_samples(const DataSource& source, const Sampling& sampling) {
  if (const auto* text = std::get_if<TextSource>(&source.kind)) {
    return std::make_unique<TextSamples>(*text, sampling);
  }
  return std::make_unique<RandomSamples>(sampling);
}

}  // namespace ppl
