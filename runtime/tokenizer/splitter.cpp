#include "runtime/tokenizer/splitter.h"

#include <algorithm>
#include <array>

#include "runtime/tokenizer/normalizer.h"
#include "support/text.h"

namespace ppl::tokenizer {
namespace {

// What becomes of the matches.
enum class Behavior : uint8_t { removed, isolated, with_previous, with_next, contiguous };

Behavior read_behavior(const Field& field) {
  static constexpr std::array<std::string_view, 5> names{
      "Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  const auto* found = std::ranges::find(names, field.text());
  if (found == names.end()) throw field.lacking("the behavior " + quote(field.text()));
  return static_cast<Behavior>(found - names.begin());
}

bool joins(Behavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case Behavior::with_previous: return matched && !previous_matched;
    case Behavior::with_next: return previous_matched && !matched;
    case Behavior::contiguous: return matched == previous_matched;
    default: return false;
  }
}

Splitter::Step split(Regex pattern, Behavior behavior, bool invert = false) {
  return [=, pattern = std::move(pattern)](const Word& word, std::vector<Word>& out) {
    size_t begin = 0;  // Of the word that is growing.
    size_t end = 0;
    bool previous_matched = false;
    const auto finish = [&] {
      if (end > begin && !(behavior == Behavior::removed && previous_matched))
        out.push_back({word.text.slice(begin, end), word.first && begin == 0});
      begin = end;
    };
    const auto take = [&](size_t until, bool matched) {
      if (!joins(behavior, previous_matched, matched != invert)) finish();
      end = until;
      previous_matched = matched != invert;
    };
    for (const Match& match : pattern.find_all(word.text.text())) {
      if (match.begin > end) take(match.begin, false);
      take(match.end, true);
    }
    if (word.text.size() > end) take(word.text.size(), false);
    finish();
  };
}

// Gives each byte a printable character: its own if it has one, or else one from U+0100 on.
const std::array<std::string, 256>& byte_spellings() {
  static const auto characters = [] {
    std::array<std::string, 256> all;
    char32_t spare = 256;
    for (char32_t byte = 0; byte < all.size(); ++byte) {
      const bool printable = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
      all[byte] = text::encode(printable ? byte : spare++);
    }
    return all;
  }();
  return characters;
}

// The word with `spell(byte)` in place of each byte.
template <typename Spell>
Word respelled(const Word& word, Spell spell) {
  Word result{.first = word.first};
  for (size_t i = 0; i < word.text.size(); ++i)
    result.text.append(spell(word.text.text()[i]), word.text.counts(i));
  return result;
}

void spell_bytes(const Word& word, std::vector<Word>& out) {
  out.push_back(respelled(word, [&all = byte_spellings()](char byte) -> std::string_view {
    return all[static_cast<uint8_t>(byte)];
  }));
}

void add_byte_level(const Field& step, std::vector<Splitter::Step>& steps) {
  if (step["add_prefix_space"].flag(true)) {
    steps.emplace_back([](Word word, std::vector<Word>& out) {
      if (!word.text.text().starts_with(' ')) word.text = word.text.after(" ");
      out.push_back(std::move(word));
    });
  }
  if (step["use_regex"].flag(true)) {
    const Regex gpt2(
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
    steps.push_back(split(gpt2, Behavior::isolated));
  }
  steps.emplace_back(spell_bytes);
}

void add_metaspace(const Field& step, std::vector<Splitter::Step>& steps) {
  const std::string& mark = step["replacement"].text();
  if (mark.empty() || text::decode(mark).bytes != mark.size())
    throw step["replacement"].error("must be one character");
  const Field field = step["prepend_scheme"];
  const std::string scheme = !step["add_prefix_space"].flag(true) ? "never"
                             : field.is_null()                    ? "always"
                                                                  : field.text();
  if (scheme != "always" && scheme != "first" && scheme != "never")
    throw field.lacking("the scheme " + quote(scheme));

  steps.emplace_back([mark, scheme](const Word& word, std::vector<Word>& out) {
    const bool wanted = scheme == "always" || (scheme == "first" && word.first);
    Word marked = respelled(
        word, [&](const char& byte) { return byte == ' ' ? mark : std::string_view(&byte, 1); });
    if (wanted && !marked.text.text().starts_with(mark)) marked.text = marked.text.after(mark);
    out.push_back(std::move(marked));
  });
  if (step["split"].flag(true))
    steps.push_back(split(Regex(mark, Regex::Syntax::literal), Behavior::with_next));
}

}  // namespace

Splitter::Splitter(const Field& stage) {
  for (const Field& step : steps_of(stage, "pretokenizers")) {
    const std::string& type = step["type"].text();
    if (type == "ByteLevel") {
      add_byte_level(step, steps_);
      spells_bytes_ = true;
    } else if (type == "Metaspace") {
      add_metaspace(step, steps_);
    } else if (type == "Split") {
      steps_.push_back(split(step["pattern"].pattern(), read_behavior(step["behavior"]),
                             step["invert"].flag(false)));
    } else if (type == "Digits") {
      const bool each = step["individual_digits"].flag(false);
      steps_.push_back(split(Regex(R"(\p{N})"), each ? Behavior::isolated : Behavior::contiguous));
    } else if (type == "Punctuation") {
      const Field behavior = step["behavior"];
      steps_.push_back(split(Regex(R"([\p{P}$+<=>^`|~])"),
                             behavior.is_null() ? Behavior::isolated : read_behavior(behavior)));
    } else {
      throw step.lacking("the pre-tokenizer " + quote(type),
                         "ByteLevel, Metaspace, Split, Digits and Punctuation");
    }
  }
}

std::string Splitter::unspell(std::string_view token) const {
  const auto& spellings = byte_spellings();
  std::string bytes;
  while (!token.empty()) {
    const std::string_view character = token.substr(0, text::decode(token).bytes);
    token.remove_prefix(character.size());
    const auto* found = spells_bytes_ ? std::ranges::find(spellings, character) : spellings.end();
    if (found != spellings.end()) {
      bytes += static_cast<char>(found - spellings.begin());
    } else {
      bytes += character == "▁" ? " " : character;
    }
  }
  return bytes;
}

std::vector<Word> Splitter::operator()(Word whole) const {
  const size_t before = whole.text.size();
  std::vector<Word> words;
  if (before > 0) words.push_back(std::move(whole));
  for (const Step& step : steps_) {
    std::vector<Word> next;
    next.reserve(words.size());
    for (Word& word : words) step(std::move(word), next);
    words = std::move(next);
    size_t after = 0;
    for (const Word& word : words) after += word.text.size();
    check_growth(before, after);
  }
  return words;
}

}  // namespace ppl::tokenizer
