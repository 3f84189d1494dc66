#include "interp/tools/repl/words.h"

#include <algorithm>
#include <charconv>

#include "interp/tools/driver/questions.h"
#include "interp/tools/repl/entry.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

constexpr std::string_view blanks = " \t\r\n";

// Between blanks, or in quotes, and up to a comment. A job such as `F(0, 1)` is one word.
std::vector<Span> split_words(const Span& span) {
  const std::string_view text = span.source->text;
  std::vector<Span> words;
  for (size_t at = span.begin;
       (at = text.find_first_not_of(blanks, at)) < span.end && text[at] != '#';) {
    const size_t quote = text[at] == '"' ? 1 : 0;
    const bool is_job = quote == 0 && text.substr(at + 1).starts_with('(');
    const size_t from = is_job ? text.find(')', at) : at + quote;
    const size_t end = std::min(text.find_first_of(quote > 0 ? "\"" : blanks, from), text.size());
    words.push_back(span_in(span.source, at + quote, end));
    at = end + quote;
  }
  return words;
}

}  // namespace

Head::Head(std::string_view text) {
  begin = std::min(text.find_first_not_of(blanks), text.size());
  forced = text.substr(begin).starts_with(':');
  begin += forced ? 1 : 0;
  for (end = begin; end < text.size() && is_word_byte(text[end]);) ++end;
  word = text.substr(begin, end - begin);
  rest = std::min(text.find_first_not_of(blanks, end), text.size());
}

Span span_in(const SourcePtr& source, size_t begin, size_t end) {
  return {source, static_cast<uint32_t>(begin), static_cast<uint32_t>(end)};
}

Span join_words(const Span& span) {
  const std::vector<Span> words = split_words(span);
  return words.empty() ? span_in(span.source, span.begin, span.begin)
                       : span_in(span.source, words[0].begin, words.back().end);
}

std::vector<Span> match_words(const Question& question, const Span& arguments) {
  const std::vector<Question::Parameter>& parameters = question.parameters;
  if (parameters.size() == 1) return {join_words(arguments)};
  const std::vector<Span> words = split_words(arguments);
  std::vector<Span> matched(parameters.size(),
                            span_in(arguments.source, arguments.end, arguments.end));
  for (size_t i = 0, next = 0; i < words.size(); ++i, ++next) {
    const auto named = std::ranges::find(parameters, words[i].text(), &Question::Parameter::name);
    if (named != parameters.end() && i + 1 < words.size()) {
      next = named - parameters.begin();
      ++i;
    } else if (parameters.back().offers(words[i].text())) {
      next = parameters.size() - 1;
    }
    if (next >= matched.size() || !matched[next].text().empty())
      throw Diagnostic(words[i], "`{}` has no use for this word", question.name)
          .help(fmt::format("see `help {}`", question.name));
    matched[next] = words[i];
  }
  return matched;
}

std::optional<int> read_integer(std::string_view word) {
  int number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

std::optional<int> read_count(const Span& word, std::string_view what, int most) {
  if (word.text().empty()) return std::nullopt;
  const std::optional<int> count = read_integer(word.text());
  if (count && *count >= 1 && *count <= most) return count;
  throw Diagnostic(word, "expected a number of {} from 1 to {}", what, most);
}

std::filesystem::path read_path(const Span& arguments) {
  const Span word = join_words(arguments);
  if (word.text().empty()) throw Diagnostic(word, "expected a file's name");
  const std::vector<Span> words = split_words(arguments);
  for (size_t i = 1; i < words.size(); ++i) {
    if (!std::filesystem::path(words[i - 1].text()).has_extension()) continue;
    throw Diagnostic(words[i], "expected only a file's name")
        .help("if this is part of the name, put all of it in quotes");
  }
  return expand_home(word.text());
}

}  // namespace ppl
