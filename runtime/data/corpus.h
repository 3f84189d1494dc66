#pragma once

#include <algorithm>
#include <array>

#include "runtime/data/shard.h"
#include "runtime/data/source.h"

namespace ppl {

// The tokens of one source that has files: its shards, joined, and cut down to its part.
class Corpus {
 public:
  // Throws RunError.
  Corpus(const Ingredient& source, Opening& opening);

  // For errors, as a Shard's.
  const std::string& name() const { return name_; }
  std::string place_of(int64_t token) const;

  int64_t size() const { return end_ - first_; }
  bool masks() const { return masks_; }
  // Whether its tokens' `begins` and `ends` are right.
  bool knows_documents() const { return knows_documents_; }
  Conventions conventions() const { return shards_[0]->conventions(); }

  // Its length, a checksum of its first tokens, and one of all its files' tokens.
  std::string fingerprint() const;

  // Hands `take` the tokens [begin, end), one by one. Allocates nothing.
  template <typename Take>
  void read(int64_t begin, int64_t end, Take take) const {
    std::array<Token, 4096> buffer;
    while (begin < end) {
      const std::span tokens = read_some(
          first_ + begin, std::span(buffer).first(std::min(std::ssize(buffer), end - begin)));
      for (const Token& token : tokens) take(token);
      begin += std::ssize(tokens);
    }
  }

 private:
  size_t shard_at(int64_t place) const;
  // As many as one shard has, from a place among all the shards' tokens.
  std::span<Token> read_some(int64_t place, std::span<Token> buffer) const;
  int64_t cut_at(double share, bool between_documents) const;

  Shards shards_;
  std::string name_;
  std::vector<int64_t> starts_{0};  // Of each shard, and then the last one's end.
  int64_t first_ = 0;
  int64_t end_ = 0;
  bool masks_ = false;
  bool knows_documents_ = false;
};

}  // namespace ppl
