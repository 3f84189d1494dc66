#include "runtime/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <queue>
#include <utility>

#include "support/text.h"

namespace ppl::tokenizer {
namespace {

constexpr uint64_t no_pair = ~uint64_t{0};

uint64_t pair_of(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

// Old files don't name their model.
std::string type_of(const Field& model) {
  if (!model["type"].is_null()) return model["type"].text();
  if (model["vocab"].is_list()) return "Unigram";
  if (!model["max_input_chars_per_word"].is_null()) return "WordPiece";
  return model["merges"].is_null() ? "WordLevel" : "BPE";
}

void check_features(const Field& model) {
  if (model.is_null()) throw model.error("is missing");
  if (const std::string type = type_of(model); type != "BPE")
    throw model.lacking("the model " + quote(type), "BPE");
  if (const Field dropout = model["dropout"]; !dropout.is_null() && dropout.number() != 0)
    throw dropout.lacking("BPE dropout");
  for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const Field affix = model[name]; !affix.is_null() && !affix.text().empty())
      throw affix.lacking("the mark " + quote(affix.text()));
  }
}

std::pair<std::string, std::string> halves_of(const Field& merge) {
  if (merge.is_list()) {
    const std::vector<Field> halves = merge.items();
    if (halves.size() == 2) return {halves[0].text(), halves[1].text()};
  } else if (const std::string& both = merge.text(); std::ranges::count(both, ' ') == 1) {
    return {both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1)};
  }
  throw merge.error("must be two tokens");
}

}  // namespace

Bpe::Bpe(const Field& model) {
  check_features(model);
  model["vocab"].for_each_member(
      [&](const std::string& token, const Field& id) { vocabulary_.emplace(token, id.id()); });
  read_merges(model["merges"]);
  if (model["byte_fallback"].flag(false)) {
    for (size_t byte = 0; byte < fallbacks_.size(); ++byte)
      fallbacks_[byte] = id_of(fmt::format("<0x{:02X}>", byte));
  }
  if (const Field unknown = model["unk_token"]; !unknown.is_null())
    unknown_ = id_of(unknown.text());
  fuses_unknown_ = model["fuse_unk"].flag(false);
  takes_whole_words_ = model["ignore_merges"].flag(false);
}

void Bpe::read_merges(const Field& list) {
  const std::vector<Field> items = list.items();
  merges_.assign(std::bit_ceil(2 * items.size() + 1), {no_pair});
  int32_t rank = 0;
  for (const Field& merge : items) {
    if (merge.is_text() && merge.text().starts_with("#version")) continue;
    const auto known = [&](const std::string& token) {
      if (const std::optional<int32_t> id = id_of(token)) return *id;
      throw merge.error(fmt::format("needs {}, which is not in the vocabulary", quote(token)));
    };
    const auto [left, right] = halves_of(merge);
    const int32_t first = known(left);
    const uint64_t pair = pair_of(first, known(right));
    merges_[slot_of(pair)] = {pair, rank++, known(left + right)};
  }
}

size_t Bpe::slot_of(uint64_t pair) const {
  constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  const size_t mask = merges_.size() - 1;
  size_t slot = (pair * golden_ratio >> 40) & mask;
  while (merges_[slot].pair != pair && merges_[slot].pair != no_pair) slot = (slot + 1) & mask;
  return slot;
}

std::optional<char> Bpe::byte_of(int32_t id) const {
  const auto* found = std::ranges::find(fallbacks_, std::optional(id));
  if (found == fallbacks_.end()) return std::nullopt;
  return static_cast<char>(found - fallbacks_.begin());
}

std::optional<int32_t> Bpe::id_of(const std::string& token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

// As in Hugging Face's library, a character with no token, no bytes and no unknown token to stand
// for it is dropped.
std::vector<MaskedId> Bpe::characters_of(const MaskedText& word) const {
  const auto fallback = [&](char byte) { return fallbacks_[static_cast<uint8_t>(byte)]; };
  std::vector<MaskedId> ids;
  ids.reserve(word.size());
  std::optional<MaskedId> pending;  // The unknown token, which the next may fuse with.
  const auto flush = [&] {
    if (const auto id = std::exchange(pending, std::nullopt)) ids.push_back(*id);
  };
  for (std::string_view rest = word.text(); !rest.empty();) {
    const bool counts = word.counts(word.size() - rest.size());
    const std::string character(rest.substr(0, text::decode(rest).bytes));
    rest.remove_prefix(character.size());
    if (const std::optional<int32_t> id = id_of(character)) {
      flush();
      ids.push_back({*id, counts});
    } else if (std::ranges::all_of(character, [&](char c) { return fallback(c).has_value(); })) {
      for (const char byte : character) ids.push_back({fallback(byte).value(), counts});
    } else if (unknown_) {
      if (!fuses_unknown_) flush();
      pending = {*unknown_, counts || (pending && pending->counts)};
    }
  }
  flush();
  return ids;
}

// A heap of the pairs, lowest rank and then leftmost first, over a linked list of the tokens: a
// word may be a whole text.
void Bpe::encode(const MaskedText& word, std::vector<MaskedId>& ids) const {
  if (const auto whole = takes_whole_words_ ? id_of(word.text()) : std::nullopt) {
    ids.push_back({*whole, word.any_counts(0, word.size())});
    return;
  }
  constexpr int32_t merged = -1;
  std::vector<MaskedId> tokens = characters_of(word);
  const int64_t count = std::ssize(tokens);
  struct Link {
    int64_t previous, next;
  };
  std::vector<Link> links(count);
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || links[left].next == count) return nullptr;
    const Merge& merge = merges_[slot_of(pair_of(tokens[left].id, tokens[links[left].next].id))];
    return merge.pair == no_pair ? nullptr : &merge;
  };

  using Candidate = std::pair<int32_t, int64_t>;  // Its rank, and its left token.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto offer = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int64_t i = 0; i < count; ++i) {
    links[i] = {i - 1, i + 1};
    offer(i);
  }
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (!merge || merge->rank != rank) continue;  // One of the two has changed since.
    const int64_t right = links[left].next;
    tokens[left] = {merge->id, tokens[left].counts || tokens[right].counts};
    tokens[right].id = merged;
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  for (int64_t i = 0; i < count; i = links[i].next) ids.push_back(tokens[i]);
}

}  // namespace ppl::tokenizer
