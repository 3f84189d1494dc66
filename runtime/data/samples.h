#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace ppl {

// The bytes of the files that the globs match, joined: glob by glob, and by name within a glob.
struct TextSource {
  struct Glob {
    std::filesystem::path directory;  // Taken literally, and only if the pattern is relative.
    std::string pattern;
  };
  std::vector<Glob> globs;
};

// Uniform over the vocabulary.
struct RandomSource {};

using DataSource = std::variant<TextSource, RandomSource>;

struct Sampling {
  int64_t seq_len = 0;
  int64_t vocabulary = 0;  // Every token must be below it.
  bool shuffle = true;
  uint64_t seed = 0;
};

// An endless sequence of samples, each a pure function of its index.
//
// Unshuffled, sample k is tokens[k * seq_len, (k + 1) * seq_len], both ends included. When the
// whole samples run out, the next epoch starts over. Shuffling permutes each epoch anew.
class Samples {
 public:
  virtual ~Samples() = default;

  // Writes the seq_len + 1 tokens of a sample. Allocates nothing; any thread may call it.
  virtual void read(int64_t sample, std::span<int32_t> tokens) const = 0;
};

// Throws RunError if a glob matches nothing, a file can't be read, the text is shorter than one
// sample, or a token is outside the vocabulary.
std::unique_ptr<Samples> open_samples(const DataSource& source, const Sampling& sampling);

}  // namespace ppl
