#include "support/diagnostic.h"

#include <algorithm>

namespace ppl {
namespace {

// More edits than this make another word, not a slip.
constexpr size_t max_edits = 3;

// Nobody types a longer name, and the bound keeps each comparison cheap.
constexpr size_t max_word_bytes = 200;

bool same_letter(char a, char b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return lower(a) == lower(b);
}

// Whether `edits` insertions, deletions, replacements and swaps of neighbours turn a into b,
// whatever the case. It branches only at a mismatch, so at most 4^max_edits times.
bool within_edits(std::string_view a, std::string_view b, size_t edits) {
  if (a.size() > b.size() + edits || b.size() > a.size() + edits) return false;
  const size_t common =
      std::mismatch(a.begin(), a.end(), b.begin(), b.end(), same_letter).first - a.begin();
  a.remove_prefix(common);
  b.remove_prefix(common);
  if (a.empty() || b.empty()) return true;
  if (edits == 0) return false;

  const bool swapped =
      a.size() > 1 && b.size() > 1 && same_letter(a[0], b[1]) && same_letter(a[1], b[0]);
  return (swapped && within_edits(a.substr(2), b.substr(2), edits - 1)) ||
         within_edits(a.substr(1), b.substr(1), edits - 1) ||
         within_edits(a.substr(1), b, edits - 1) || within_edits(a, b.substr(1), edits - 1);
}

// The first of the candidates that are fewest edits away, or null.
const std::string* nearest(std::string_view word, const std::vector<std::string>& candidates) {
  if (word.size() > max_word_bytes) return nullptr;
  const size_t most = std::clamp<size_t>(word.size() / 3, 1, max_edits);
  for (size_t edits = 0; edits <= most; ++edits) {
    for (const std::string& candidate : candidates) {
      const bool something_stays = edits < std::max(word.size(), candidate.size());
      if (something_stays && candidate != word && within_edits(word, candidate, edits)) {
        return &candidate;
      }
    }
  }
  return nullptr;
}

}  // namespace

Diagnostic Diagnostic::label(std::string text) && {
  primary.text = std::move(text);
  return std::move(*this);
}

Diagnostic Diagnostic::also(Span span, std::string text) && {
  related.push_back({std::move(span), std::move(text)});
  return std::move(*this);
}

Diagnostic Diagnostic::note(std::string text) && {
  notes.push_back(std::move(text));
  return std::move(*this);
}

Diagnostic Diagnostic::help(std::string text) && {
  advice = std::move(text);
  return std::move(*this);
}

Diagnostic Diagnostic::replace(Span span, std::string text) && {
  fix = Label{std::move(span), std::move(text)};
  return std::move(*this);
}

Diagnostic Diagnostic::as_warning() && {
  is_warning = true;
  return std::move(*this);
}

Diagnostic Diagnostic::suggest(std::string_view word,
                               const std::vector<std::string>& candidates) && {
  if (const std::string* near = nearest(word, candidates)) {
    advice = fmt::format("did you mean `{}`?", *near);
    if (primary.span.source && primary.span.text() == word) fix = Label{primary.span, *near};
  }
  return std::move(*this);
}

}  // namespace ppl
