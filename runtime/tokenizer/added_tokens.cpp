#include "runtime/tokenizer/added_tokens.h"

#include <algorithm>

#include "support/text.h"

namespace ppl::tokenizer {

void AddedTokens::add(const std::string& content, Token token) {
  if (content.empty()) return;
  tokens_.emplace(content, token);
  first_bytes_.set(static_cast<uint8_t>(content[0]));
}

// The last token that sorts no later than the text either starts it, or shares with it all that a
// token which does could have.
const AddedTokens::Tokens::value_type* AddedTokens::longest_at(std::string_view text) const {
  if (!first_bytes_[static_cast<uint8_t>(text[0])]) return nullptr;
  for (auto after = tokens_.upper_bound(text); after != tokens_.begin();
       after = tokens_.upper_bound(text)) {
    const auto& entry = *std::prev(after);
    if (text.starts_with(entry.first)) return &entry;
    text = {text.begin(), std::ranges::mismatch(text, entry.first).in1};
  }
  return nullptr;
}

std::vector<AddedTokens::Stretch> AddedTokens::cut(const MaskedText& whole) const {
  const std::string_view text = whole.text();
  std::vector<Stretch> stretches;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const auto* found = longest_at(text.substr(at));
    if (!found) {
      ++at;
      continue;
    }
    const auto& [content, token] = *found;
    // A token may lie in the space that the one before it took.
    std::string_view before = text.substr(begin, std::max(at, begin) - begin);
    if (token.takes_space_before) before.remove_suffix(text::trailing_space(before));
    stretches.push_back({whole.slice(begin, begin + before.size()),
                         MaskedId{token.id, whole.any_counts(at, at + content.size())}});
    at += content.size();
    begin = at + (token.takes_space_after ? text::leading_space(text.substr(at)) : 0);
  }
  stretches.push_back({whole.slice(begin, text.size()), std::nullopt});
  return stretches;
}

}  // namespace ppl::tokenizer
