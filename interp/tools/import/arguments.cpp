#include "interp/tools/import/arguments.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "interp/language/syntax/literals.h"
#include "interp/tools/import/catalog.h"

namespace ppl::paddle {
namespace {

using Kind = yaml::Value::Kind;

constexpr std::string_view spaces = " \t\r\n";

bool is_among(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::optional<bool> truth_of(const std::string& word) {
  if (is_among(word, {"true", "1", "1.0", "yes", "on", "t", "y"})) return true;
  if (is_among(word, {"false", "0", "0.0", "no", "off", "f", "n"})) return false;
  return std::nullopt;
}

std::optional<double> number_of(const yaml::Value& value) {
  std::string text = normalized(value.text);
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool whole = error == std::errc() && end == text.data() + text.size();
  return whole && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

// As `--bf16` is, with no value.
bool stands_alone(const yaml::Value& value) {
  return value.text.empty() && value.span.text().starts_with("--");
}

// Where a part of a scalar's text stands, or if the scalar has escapes, the whole of it.
Span part_of(const yaml::Value& scalar, size_t begin, size_t end) {
  const size_t start = scalar.span.text().find(scalar.text);
  if (start == std::string_view::npos) return scalar.span;
  return {scalar.span.source, static_cast<uint32_t>(scalar.span.begin + start + begin),
          static_cast<uint32_t>(scalar.span.begin + start + end)};
}

void place_at(yaml::Value& value, const Span& span) {
  value.span = span;
  for (yaml::Value& key : value.keys) place_at(key, span);
  for (yaml::Value& item : value.items) place_at(item, span);
}

// The JSON in a string.
yaml::Value embedded(const Given& given) {
  const yaml::Value& scalar = given.value;
  const Span span = part_of(scalar, 0, scalar.text.size());
  const bool in_place = span.text() == scalar.text;
  try {
    if (in_place) return yaml::parse(span);
    const SourcePtr unescaped = make_source({"the string", scalar.text});
    yaml::Value value = yaml::parse({unescaped, 0, static_cast<uint32_t>(unescaped->text.size())});
    place_at(value, span);
    return value;
  } catch (Diagnostic& error) {
    error.headline = fmt::format("in `{}`, {}", given.name, error.headline);
    if (in_place) throw;
    throw Diagnostic(span, "{}", error.headline)
        .note(fmt::format("the mistake is at byte {} of the string", error.primary.span.begin + 1));
  }
}

}  // namespace

std::string normalized(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  std::string word(text.substr(0, text.find_last_not_of(spaces) + 1));
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return word;
}

Diagnostic Given::mismatch(std::string_view wanted) const {
  const std::string found = value.kind == Kind::list  ? "a list"
                            : value.kind == Kind::map ? "a map"
                            : value.text.empty()      ? "nothing"
                                                      : syntax::quote(value.text);
  return {value.span, "`{}` takes {}, but was given {}", name, wanted, found};
}

const std::string& Given::text() const {
  if (value.kind != Kind::scalar) throw mismatch("a string");
  return value.text;
}

bool Given::flag() const {
  if (stands_alone(value)) return true;
  if (const std::optional<bool> truth = truth_of(normalized(value.text))) return *truth;
  throw mismatch("true or false, or 1 or 0");
}

double Given::number(double least, double most) const {
  const std::optional<double> number = number_of(value);
  if (!number) throw mismatch("a number");
  if (*number < least) throw mismatch(fmt::format("a number of at least {}", least));
  if (*number > most) throw mismatch(fmt::format("a number of at most {}", most));
  return *number;
}

int64_t Given::integer(int64_t least, int64_t most) const {
  const std::optional<double> number = number_of(value);
  if (!number || *number != std::floor(*number)) throw mismatch("an integer");
  if (*number < static_cast<double>(least))
    throw mismatch(fmt::format("an integer of at least {}", least));
  if (*number > static_cast<double>(most))
    throw mismatch(fmt::format("an integer of at most {}", most));
  return static_cast<int64_t>(*number);
}

std::vector<Given> Given::items() const {
  const std::string start = normalized(value.text).substr(0, 1);
  const yaml::Value parsed = start == "[" || start == "{" ? embedded(*this) : value;
  if (parsed.kind == Kind::map) throw Given{name, parsed}.mismatch("a list");
  std::vector<Given> items;
  if (parsed.kind != Kind::scalar) {
    for (const yaml::Value& item : parsed.items) items.push_back({name, item});
    return items;
  }
  constexpr std::string_view separators = ", \t\r\n";
  constexpr size_t max_words = 10'000;
  const std::string& text = value.text;
  for (size_t begin = text.find_first_not_of(separators); begin != std::string::npos;) {
    const size_t end = std::min(text.find_first_of(separators, begin), text.size());
    if (items.size() == max_words) throw mismatch(fmt::format("at most {} words", max_words));
    items.push_back(
        {name, {Kind::scalar, part_of(value, begin, end), text.substr(begin, end - begin)}});
    begin = text.find_first_not_of(separators, end);
  }
  return items;
}

bool Given::is_on() const {
  if (value.kind != Kind::scalar) return !value.items.empty();
  if (stands_alone(value)) return true;
  const std::string word = normalized(value.text);
  return truth_of(word).value_or(!is_among(word, {"", "-1", "none", "dummy"}));
}

void Arguments::add(const std::string& name, const Span& span, yaml::Value value) {
  Entry& entry = entries_[std::string(older_name(name))];
  entry.name = span;
  entry.values.push_back({name, std::move(value)});
}

void Arguments::read_file(const SourcePtr& source) {
  const yaml::Value file = yaml::parse({source, 0, static_cast<uint32_t>(source->text.size())});
  if (file.kind == Kind::null) throw Diagnostic(file.span, "this file is empty");
  if (file.kind != Kind::map) {
    throw Diagnostic(file.span, "this file doesn't hold names and their values")
        .help("give a JSON object or a YAML map; flags go on the command line, after `--`");
  }
  for (size_t i = 0; i < file.keys.size(); ++i)
    add(file.keys[i].text, file.keys[i].span, file.items[i]);
}

void Arguments::read_flags(const std::vector<std::string>& words) {
  std::string line;
  std::vector<uint32_t> starts;
  for (const std::string& word : words) {
    starts.push_back(static_cast<uint32_t>(line.size()));
    line += word + ' ';
  }
  starts.push_back(static_cast<uint32_t>(line.size()));
  const SourcePtr source = make_source({"flags", " " + line});  // No word is a byte-order mark.
  const auto span = [&](size_t begin, size_t end) {
    return Span{source, static_cast<uint32_t>(begin + 1), static_cast<uint32_t>(end + 1)};
  };

  for (size_t i = 0, next = 0; i < words.size(); i = next) {
    if (!words[i].starts_with("--")) {
      throw Diagnostic(span(starts[i], starts[i + 1] - 1), "expected a flag, such as `--max_steps`")
          .help("give the flags that follow the name of PaddleNLP's script");
    }
    for (next = i + 1; next < words.size() && !words[next].starts_with("--");) ++next;
    const size_t length = std::min(words[i].find('='), words[i].size());
    const std::string name = words[i].substr(2, length - 2);
    const Span flag = span(starts[i], starts[i] + length);
    const Span named = span(starts[i] + 2, starts[i] + length);

    // A value is all the words up to the next flag.
    const size_t begin = starts[i] + length + 1;
    if (begin < starts[next]) {
      const Span value = span(begin, starts[next] - 1);
      add(name, named,
          {value.text() == "None" ? Kind::null : Kind::scalar, value, std::string(value.text())});
    } else if (name.starts_with("no_") && !group_of(name) && group_of(name.substr(3))) {
      add(name.substr(3), named, {Kind::scalar, named, "false"});
    } else {
      add(name, named, {Kind::scalar, flag});
    }
  }
}

const Given* Arguments::find(std::string_view name) const {
  const auto found = entries_.find(older_name(name));
  if (found == entries_.end()) return nullptr;
  const Given& last = found->second.values.back();
  return last.value.kind == Kind::null ? nullptr : &last;
}

std::vector<Given> Arguments::repeats(std::string_view name) const {
  return find(name) ? entries_.find(older_name(name))->second.values : std::vector<Given>{};
}

Span Arguments::span(std::string_view name) const {
  const Given* given = find(name);
  return given ? given->value.span : Span{};
}

std::optional<bool> Arguments::flag(std::string_view name) const {
  const Given* given = find(name);
  return given ? std::optional(given->flag()) : std::nullopt;
}

std::string Arguments::text(std::string_view name, std::string_view otherwise) const {
  const Given* given = find(name);
  return given ? given->text() : std::string(otherwise);
}

double Arguments::number(std::string_view name, double otherwise, double most) const {
  const Given* given = find(name);
  return given ? given->number(0, most) : otherwise;
}

int64_t Arguments::count(std::string_view name, int64_t otherwise) const {
  const Given* given = find(name);
  return given ? given->integer(1) : otherwise;
}

std::optional<int64_t> Arguments::positive(std::string_view name) const {
  const Given* given = find(name);
  return given && given->integer() > 0 ? std::optional(given->integer()) : std::nullopt;
}

}  // namespace ppl::paddle
