#include "runtime/tokenizer/normalizer.h"

#include <algorithm>
#include <map>

#include "support/text.h"

namespace ppl::tokenizer {
namespace {

using Step = std::function<MaskedText(const MaskedText&)>;

constexpr size_t max_inserted_bytes = 64;

const std::string& inserted(const Field& field) {
  if (field.text().size() > max_inserted_bytes)
    throw field.error(fmt::format("must have at most {} bytes", max_inserted_bytes));
  return field.text();
}

// A run of the mask gets as many of the whole's bytes as it has alone. Only a character that is
// composed across two runs makes that inexact.
Step unicode_form(text::NormalForm form) {
  return [form](const MaskedText& given) {
    const std::string whole = text::normalize(given.text(), form);
    std::string_view rest = whole;
    MaskedText result;
    for (size_t begin = 0, end = 0; begin < given.size(); begin = end) {
      end = given.end_of_run(begin);
      const std::string_view run = std::string_view(given.text()).substr(begin, end - begin);
      size_t size = end == given.size() ? rest.size() : text::normalize(run, form).size();
      for (size = std::min(size, rest.size());
           size < rest.size() && text::continues_character(rest[size]);) {
        ++size;
      }
      result.append(rest.substr(0, size), given.counts(begin));
      rest.remove_prefix(size);
    }
    return result;
  };
}

Step replace(const Field& step) {
  return [pattern = step["pattern"].pattern(),
          content = inserted(step["content"])](const MaskedText& given) {
    MaskedText result;
    size_t copied = 0;
    for (const auto [begin, end] : pattern.find_all(given.text())) {
      result.append(given.slice(copied, begin));
      result.append(content, given.counts(std::min(begin, given.size() - 1)));
      copied = end;
    }
    result.append(given.slice(copied, given.size()));
    return result;
  };
}

Step read_step(const Field& step) {
  using enum text::NormalForm;
  static const std::map<std::string, text::NormalForm> forms{
      {"NFC", nfc}, {"NFD", nfd}, {"NFKC", nfkc}, {"NFKD", nfkd}};
  const std::string& type = step["type"].text();
  if (forms.contains(type)) return unicode_form(forms.at(type));
  if (type == "Replace") return replace(step);
  if (type == "Prepend")
    return [prefix = inserted(step["prepend"])](const MaskedText& given) {
      return given.after(prefix);
    };
  throw step.lacking("the normalizer " + quote(type), "NFC, NFD, NFKC, NFKD, Prepend and Replace");
}

}  // namespace

Normalizer::Normalizer(const Field& stage) {
  for (const Field& step : steps_of(stage, "normalizers")) steps_.push_back(read_step(step));
}

MaskedText Normalizer::operator()(MaskedText text) const {
  const size_t before = text.size();
  for (const Step& step : steps_) {
    if (text.size() == 0) break;
    text = step(text);
    check_growth(before, text.size());
  }
  return text;
}

// NFKD makes 33 bytes of the 3 of U+FDFA.
void check_growth(size_t before, size_t after) {
  constexpr size_t most = 32;
  if (after > most * (before + max_inserted_bytes))
    throw RunError("the tokenizer's steps make a text over {} times as long", most);
}

}  // namespace ppl::tokenizer
