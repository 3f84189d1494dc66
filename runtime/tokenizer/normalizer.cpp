#include "runtime/tokenizer/normalizer.h"

#include <algorithm>
#include <map>

#include "support/text.h"

namespace ppl::tokenizer {
namespace {

using Step = std::function<std::string(const std::string&)>;

constexpr size_t max_inserted_bytes = 64;

const std::string& inserted(const Field& field) {
  if (field.text().size() > max_inserted_bytes)
    throw field.error(fmt::format("must have at most {} bytes", max_inserted_bytes));
  return field.text();
}

Step replace(const Field& step) {
  return [pattern = step["pattern"].pattern(),
          content = inserted(step["content"])](const std::string& text) {
    std::string result;
    size_t copied = 0;
    for (const auto [begin, end] : pattern.find_all(text)) {
      result.append(text, copied, begin - copied).append(content);
      copied = end;
    }
    return result.append(text, copied);
  };
}

Step read_step(const Field& step) {
  using enum text::NormalForm;
  static const std::map<std::string, text::NormalForm> forms{
      {"NFC", nfc}, {"NFD", nfd}, {"NFKC", nfkc}, {"NFKD", nfkd}};
  const std::string& type = step["type"].text();
  if (forms.contains(type))
    return [form = forms.at(type)](const std::string& text) { return text::normalize(text, form); };
  if (type == "Replace") return replace(step);
  if (type == "Prepend")
    return [prefix = inserted(step["prepend"])](const std::string& text) { return prefix + text; };
  throw step.lacking("the normalizer " + quote(type), "NFC, NFD, NFKC, NFKD, Prepend and Replace");
}

}  // namespace

Normalizer::Normalizer(const Field& stage) {
  for (const Field& step : steps_of(stage, "normalizers")) steps_.push_back(read_step(step));
}

std::string Normalizer::operator()(std::string text) const {
  const size_t before = text.size();
  for (const Step& step : steps_) {
    if (text.empty()) break;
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
