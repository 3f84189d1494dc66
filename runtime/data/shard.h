#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ppl {

struct Token {
  int32_t id;
  bool counts;  // In the loss, as a target.
  // Either one marks a bound between documents. They need be right only if those are isolated.
  bool begins;
  bool ends;
};

// A run of tokens that is read in place, by any thread. A source is its shards, joined.
class Shard {
 public:
  virtual ~Shard() = default;

  // For errors: "`a.bin`".
  virtual std::string name() const = 0;
  virtual int64_t size() const = 0;
  // Whether any token may not count.
  virtual bool masks() const = 0;

  // Allocates nothing. Throws RunError for damage, and for a token outside the vocabulary.
  virtual void read(int64_t first, std::span<Token> tokens) const = 0;
};

using Shards = std::vector<std::unique_ptr<Shard>>;

// What the shards of all of a blend's sources are opened with.
struct Opening {
  int64_t vocabulary;
  bool isolated;
  // A corpus may have more files than a process has descriptors. The rest are opened for each read.
  int spare_descriptors = 128;
};

}  // namespace ppl
