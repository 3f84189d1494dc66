#include "runtime/tokenizer/regex.h"

#include <oniguruma.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "support/error.h"
#include "support/text.h"

namespace ppl::tokenizer {
namespace {

const OnigUChar* bytes_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.empty() ? "" : text.data());
}

std::string cause_of(int status, OnigErrorInfo* info) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> text{};
  return {text.data(), text.data() + onig_error_code_to_str(text.data(), status, info)};
}

}  // namespace

Regex::Regex(std::string_view pattern, Syntax syntax) {
  // Compiling fills the library's tables, which have no lock of their own.
  static std::mutex tables;
  const std::lock_guard lock(tables);
  OnigEncoding utf8 = ONIG_ENCODING_UTF8;
  onig_initialize(&utf8, 1);

  OnigRegex compiled = nullptr;
  OnigErrorInfo info{};
  const int status =
      onig_new(&compiled, bytes_of(pattern), bytes_of(pattern) + pattern.size(), ONIG_OPTION_NONE,
               utf8, syntax == Syntax::regex ? ONIG_SYNTAX_ONIGURUMA : ONIG_SYNTAX_ASIS, &info);
  if (status != ONIG_NORMAL) throw RunError("{}", cause_of(status, &info));
  compiled_.reset(compiled, onig_free);
}

std::vector<Match> Regex::find_all(std::string_view text) const {
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(
      onig_region_new(), [](OnigRegion* used) { onig_region_free(used, 1); });
  if (!region) throw std::bad_alloc();
  const OnigUChar* begin = bytes_of(text);
  const OnigUChar* end = begin + text.size();

  std::vector<Match> matches;
  for (size_t from = 0; from <= text.size();) {
    const int status =
        onig_search(compiled_.get(), begin, end, begin + from, end, region.get(), ONIG_OPTION_NONE);
    if (status == ONIG_MISMATCH) break;
    if (status < 0)
      throw RunError("a pattern of the tokenizer can't be matched: {}", cause_of(status, nullptr));
    // With `\K`, a match may claim to begin before the search did.
    const size_t last = std::max<size_t>(region->end[0], from);
    const Match match{std::clamp<size_t>(region->beg[0], from, last), last};
    if (!matches.empty() && matches.back().end == match.end) {
      // An empty match, right after another: go on from the next character.
      for (++from; from < text.size() && text::continues_character(text[from]);) ++from;
      continue;
    }
    matches.push_back(match);
    from = match.end;
  }
  return matches;
}

}  // namespace ppl::tokenizer
