#pragma once

#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/tokenizer/field.h"
#include "runtime/tokenizer/masked_text.h"

namespace ppl::tokenizer {

// Byte-pair encoding (Sennrich et al., 2016): the `model` of a tokenizer.json.
class Bpe {
 public:
  explicit Bpe(const Field& model);

  std::optional<int32_t> id_of(const std::string& token) const;

  const std::unordered_map<std::string, int32_t>& vocabulary() const { return vocabulary_; }

  // Of a token such as <0x0A>, under byte fallback.
  std::optional<char> byte_of(int32_t id) const;

  // Appends the tokens of a word.
  void encode(const MaskedText& word, std::vector<MaskedId>& ids) const;

 private:
  struct Merge {
    uint64_t pair;  // Of ids. All its bits are set in an empty slot.
    int32_t rank;
    int32_t id;
  };

  void read_merges(const Field& list);
  size_t slot_of(uint64_t pair) const;
  std::vector<MaskedId> characters_of(const MaskedText& word) const;

  std::unordered_map<std::string, int32_t> vocabulary_;
  // A hash table, probed linearly: most of the time goes to looking pairs up, and
  // std::unordered_map misses the cache twice more for each.
  std::vector<Merge> merges_;
  std::array<std::optional<int32_t>, 256> fallbacks_;
  std::optional<int32_t> unknown_;
  bool fuses_unknown_ = false;
  bool takes_whole_words_ = false;
};

}  // namespace ppl::tokenizer
