#pragma once

#include <algorithm>
#include <array>

#include "runtime/data/shard.h"
#include "runtime/data/source.h"

namespace ppl {

// The tokens of one source that has files: its shards, joined, and cut down to its part.
class Corpus {
 public:
  // Throws RunError unless it has `least` tokens.
  Corpus(const Ingredient& source, int64_t least, Opening& opening);

  int64_t size() const { return end_ - first_; }
  bool masks() const { return masks_; }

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
  // As many as one shard has, from a place among all the shards' tokens.
  std::span<Token> read_some(int64_t place, std::span<Token> buffer) const;
  int64_t cut_at(double share, bool between_documents) const;

  Shards shards_;
  std::vector<int64_t> starts_{0};  // Of each shard, and then the last one's end.
  int64_t first_ = 0;
  int64_t end_ = 0;
  bool masks_ = false;
};

// The files that opening it may read, its tokenizer's too. Throws RunError.
std::vector<std::filesystem::path> files_of(const Ingredient& source);

}  // namespace ppl
