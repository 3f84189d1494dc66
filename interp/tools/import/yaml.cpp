#include "interp/tools/import/yaml.h"

#include <yaml.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support/diagnostic.h"
#include "support/text.h"

namespace ppl::yaml {
namespace {

using Kind = Value::Kind;

// Far past any file of arguments. Aliases count as what they stand for.
constexpr int max_nesting = 20;
constexpr size_t max_size = 100'000;

void check_depth(int64_t depth, const Span& span) {
  if (depth > max_nesting) throw Diagnostic(span, "nested more than {} deep", max_nesting);
}

void check_size(size_t size, const Span& span) {
  if (size > max_size) throw Diagnostic(span, "there are more than {} values", max_size);
}

bool looks_like_json(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && (text[first] == '{' || text[first] == '[');
}

// What pasting and editing often leave in the text before a mistake.
std::string advice_on(std::string_view text, bool at_tab) {
  if (at_tab) return "indent with spaces, not tabs";
  for (const auto& [sign, advice] : {
           std::pair{"\xC2\xA0", "the text has a no-break space, where a plain one may be meant"},
           std::pair{"```", "drop the lines of ```"},
           std::pair{"// ", "`//` starts no comment here; `#` does"},
       }) {
    if (text.find(sign) != std::string_view::npos) return advice;
  }
  return {};
}

// JSON is nearly YAML, but libyaml refuses its pairs of surrogates, and tabs around its value.
class JsonReader : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit JsonReader(const Span& span) : span_(span), stream_(std::string(span.text())) {}

  // Nothing if the text is not JSON.
  std::optional<Value> document() {
    open_.push_back({Kind::list});
    if (!nlohmann::json::sax_parse(stream_, this)) return std::nullopt;
    return std::move(open_.front().items.front());
  }

  // Where the text stops being JSON.
  const Span& mistake() const { return mistake_; }

  bool null() override { return word(Kind::null); }
  bool boolean(bool /*value*/) override { return word(Kind::scalar); }
  bool number_integer(int64_t /*value*/) override { return word(Kind::scalar); }
  bool number_unsigned(uint64_t /*value*/) override { return word(Kind::scalar); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return word(Kind::scalar);
  }
  bool string(std::string& text) override { return add({Kind::scalar, token(), std::move(text)}); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return start(Kind::map); }
  bool start_array(size_t /*size*/) override { return start(Kind::list); }
  bool end_object() override { return finish(); }
  bool end_array() override { return finish(); }

  bool key(std::string& text) override {
    open_.back().keys.push_back({Kind::scalar, token(), std::move(text)});
    return true;
  }

  bool parse_error(size_t /*bytes_read*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    const size_t begin = next_token();
    mistake_ = part(begin, begin + 1);
    return false;
  }

 private:
  Span part(size_t begin, size_t end) const {
    const auto offset = [&](size_t at) {
      return static_cast<uint32_t>(std::min<size_t>(span_.begin + at, span_.end));
    };
    return {span_.source, offset(begin), offset(end)};
  }

  size_t next_token() const {
    return std::min(span_.text().find_first_not_of(" \t\r\n,:", end_), span_.text().size());
  }

  // The one that was just read. The parser reads past a number, so a word's end is looked for.
  Span token(bool is_word = false) {
    const size_t begin = next_token();
    end_ = is_word ? std::min(span_.text().find_first_of(" \t\r\n,]}", begin), span_.text().size())
                   : static_cast<size_t>(stream_.tellg());
    return part(begin, end_);
  }

  bool word(Kind kind) {
    const Span span = token(true);
    return add({kind, span, std::string(span.text())});
  }

  bool add(Value value) {
    check_size(++size_, value.span);
    open_.back().items.push_back(std::move(value));
    return true;
  }

  bool start(Kind kind) {
    open_.push_back({kind, token()});
    check_depth(std::ssize(open_) - 2, open_.back().span);
    return true;
  }

  bool finish() {
    Value value = std::move(open_.back());
    open_.pop_back();
    value.span.end = token().end;
    return add(std::move(value));
  }

  Span span_;
  std::istringstream stream_;
  std::vector<Value> open_;  // The outermost receives the whole value.
  size_t end_ = 0;           // Of the last token.
  size_t size_ = 0;
  Span mistake_;
};

class YamlReader {
 public:
  explicit YamlReader(const Span& span) : span_(span) {
    const std::string_view all = span.text();
    for (size_t at = 0; at < all.size(); at += text::decode(all.substr(at)).bytes)
      offsets_.push_back(static_cast<uint32_t>(span.begin + at));
    offsets_.push_back(span.end);
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(
        &parser_, reinterpret_cast<const unsigned char*>(&span.source->text[span.begin]),
        all.size());
  }
  YamlReader(const YamlReader&) = delete;
  YamlReader& operator=(const YamlReader&) = delete;
  ~YamlReader() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  Value document() {
    next();
    if (next() == YAML_STREAM_END_EVENT) return {.span = {span_.source, span_.begin, span_.begin}};
    next();
    Value result = value(0);
    next();
    if (next() != YAML_STREAM_END_EVENT) throw Diagnostic(here(), "a second document starts here");
    return result;
  }

 private:
  struct Anchored {
    Value value;
    size_t size = 0;
  };

  Span between(size_t first, size_t end) const {
    const auto offset = [&](size_t character) {
      return offsets_[std::min(character, offsets_.size() - 1)];
    };
    return {span_.source, offset(first), offset(end)};
  }

  Span here() const { return between(event_.start_mark.index, event_.end_mark.index); }

  yaml_event_type_t next() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) != 0) return event_.type;
    if (parser_.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
    const std::string_view all = span_.text();
    const size_t at = parser_.error == YAML_READER_ERROR
                          ? text::count_characters(all.substr(0, parser_.problem_offset))
                          : parser_.problem_mark.index;
    Diagnostic error(between(at, at + 1), "this is not {}: {}",
                     looks_like_json(all) ? "JSON" : "YAML", parser_.problem);
    const std::string_view place = error.primary.span.text();
    const size_t line_end = all.find('\n', error.primary.span.begin - span_.begin);
    error.advice = advice_on(all.substr(0, line_end), place == "\t");
    const size_t context = parser_.context_mark.index;
    if (!parser_.context || context == at) throw std::move(error);
    throw std::move(error).also(between(context, context + 1), parser_.context);
  }

  static std::string string_of(const yaml_char_t* text) {
    return text ? reinterpret_cast<const char*>(text) : "";
  }

  void grow(size_t size) { check_size(size_ += size, here()); }

  // The one that starts at the current event, which is then its last.
  Value value(int depth) {
    check_depth(depth, here());
    if (event_.type == YAML_ALIAS_EVENT) {
      const auto found = anchors_.find(string_of(event_.data.alias.anchor));
      if (found == anchors_.end()) throw Diagnostic(here(), "no anchor above has this name");
      grow(found->second.size);
      return found->second.value;
    }
    const size_t before = size_;
    const std::string anchor =
        string_of(event_.type == YAML_SCALAR_EVENT           ? event_.data.scalar.anchor
                  : event_.type == YAML_SEQUENCE_START_EVENT ? event_.data.sequence_start.anchor
                                                             : event_.data.mapping_start.anchor);
    Value result = event_.type == YAML_SCALAR_EVENT ? scalar() : collection(depth);
    grow(1 + result.text.size() / 64);
    if (!anchor.empty()) anchors_[anchor] = {result, size_ - before};
    return result;
  }

  Value scalar() const {
    const auto& data = event_.data.scalar;
    std::string text(reinterpret_cast<const char*>(data.value), data.length);
    const bool null = data.style == YAML_PLAIN_SCALAR_STYLE &&
                      (text.empty() || text == "~" || text == "null" || text == "None");
    return {null ? Kind::null : Kind::scalar, here(), std::move(text)};
  }

  Value collection(int depth) {
    const bool is_map = event_.type == YAML_MAPPING_START_EVENT;
    Value result{is_map ? Kind::map : Kind::list, here()};
    while (next() != (is_map ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT)) {
      if (is_map) {
        const Value& key = result.keys.emplace_back(value(depth + 1));
        if (key.kind != Kind::scalar) throw Diagnostic(key.span, "this key is not a name");
        next();
      }
      result.items.push_back(value(depth + 1));
      result.span.end = std::max(result.span.end, result.items.back().span.end);
    }
    if (!here().text().empty()) result.span.end = here().end;
    return result;
  }

  Span span_;
  std::vector<uint32_t> offsets_;  // Of each character, which is what libyaml counts.
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Anchored> anchors_;
  size_t size_ = 0;
};

}  // namespace

Value parse(const Span& text) {
  JsonReader json(text);
  if (std::optional<Value> value = json.document()) return *std::move(value);
  try {
    return YamlReader(text).document();
  } catch (const Diagnostic& error) {
    // The reader that came further has the true mistake.
    if (error.primary.span.begin >= json.mistake().begin) throw;
    throw Diagnostic(json.mistake(), "this is not JSON").label("the first mistake is here");
  }
}

}  // namespace ppl::yaml
