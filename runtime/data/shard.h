#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "support/files/checksum.h"

namespace ppl {

struct Token {
  int32_t id;
  bool counts;  // In the loss, as a target.
  // Either one marks a bound between documents. They need be right only if those are isolated, or
  // some token doesn't count.
  bool begins;
  bool ends;
};

// What a source's text teaches of its tokenizer's special tokens, which an export must pass on.
struct Conventions {
  bool own_template = false;  // Some chats are written by the tokenizer's template.
  bool plain_chatml =
      false;                // Some are written in ChatML, which the tokenizer has no template for.
  std::set<int32_t> stops;  // The tokens that end a document or a turn, where that counts.
};

// A run of tokens that is read in place, by any thread. A source is its shards, joined.
class Shard {
 public:
  virtual ~Shard() = default;

  // For errors: "`a.bin`", and the place of the document that has a token, as in "a.jsonl:3".
  virtual std::string name() const = 0;
  virtual std::string place_of(int64_t token) const = 0;

  virtual int64_t size() const = 0;
  // Whether any token may not count.
  virtual bool masks() const = 0;
  virtual Conventions conventions() const { return {}; }

  // Allocates nothing. Throws RunError for damage, and for a token outside the vocabulary.
  virtual void read(int64_t first, std::span<Token> tokens) const = 0;

  // Adds all its tokens and their mask, or where that would read over `max_bytes`, an even spread.
  virtual void add_to(Checksum& checksum, int64_t max_bytes) const = 0;
};

using Shards = std::vector<std::unique_ptr<Shard>>;

// What the shards of a source are opened with. A blend's sources share the descriptors.
struct Opening {
  int64_t vocabulary;
  bool isolated = false;
  // A corpus may have more files than a process has descriptors. The rest are opened for each read.
  int spare_descriptors = 128;
};

}  // namespace ppl
