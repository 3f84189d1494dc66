#include "interp/import/yaml.h"

#include <yaml.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "interp/syntax/diagnostic.h"
#include "interp/syntax/unicode.h"

namespace ppl::yaml {
namespace {

using Kind = Value::Kind;

// Far past any file of arguments. Aliases count as what they stand for.
constexpr int max_nesting = 20;
constexpr size_t max_size = 100'000;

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

// The code of a `\uXXXX` at the start of the text, or 0.
uint32_t escaped_unit(std::string_view text) {
  uint32_t code = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return 0;
  return std::from_chars(&text[2], &text[5] + 1, code, 16).ptr == &text[5] + 1 ? code : 0;
}

// The text for libyaml, and where each of its characters came from. JSON is YAML, but for its pairs
// of surrogates and the tabs around its value.
struct Input {
  explicit Input(const Span& span) {
    const std::string_view all = span.text();
    const bool json = looks_like_json(all);
    const size_t first = all.find_first_not_of(" \t\r\n");
    const size_t last = all.find_last_not_of(" \t\r\n");
    for (size_t at = 0; at < all.size();) {
      const std::string_view rest = all.substr(at);
      size_t bytes = unicode::decode(rest).bytes;
      std::string piece(rest.substr(0, bytes));
      size_t characters = 1;
      if (json && rest[0] == '\t' && (at < first || at > last)) {
        piece = " ";
      } else if (json && rest.starts_with("\\\\")) {
        piece = rest.substr(0, characters = bytes = 2);
      } else if (const uint32_t high = escaped_unit(rest);
                 json && high >> 10 == 0x36 && escaped_unit(rest.substr(6)) >> 10 == 0x37) {
        const uint32_t low = escaped_unit(rest.substr(6));
        piece = unicode::encode(0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF)));
        bytes = 12;
      }
      text += piece;
      offsets.insert(offsets.end(), characters, static_cast<uint32_t>(span.begin + at));
      at += bytes;
    }
    offsets.push_back(span.end);
  }

  std::string text;
  std::vector<uint32_t> offsets;
};

class Reader {
 public:
  explicit Reader(const Span& span) : span_(span), input_(span) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(
        &parser_, reinterpret_cast<const unsigned char*>(input_.text.c_str()), input_.text.size());
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() {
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
      return input_.offsets[std::min(character, input_.offsets.size() - 1)];
    };
    return {span_.source, offset(first), offset(end)};
  }

  Span here() const { return between(event_.start_mark.index, event_.end_mark.index); }

  yaml_event_type_t next() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) != 0) return event_.type;
    if (parser_.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
    size_t at = parser_.problem_mark.index;
    if (parser_.error == YAML_READER_ERROR) {
      const std::string_view before =
          std::string_view(input_.text).substr(0, parser_.problem_offset);
      at = before.size() - std::ranges::count_if(before, unicode::is_continuation);
    }
    Diagnostic error(between(at, at + 1), "this is not {}: {}",
                     looks_like_json(input_.text) ? "JSON" : "YAML", parser_.problem);
    const std::string_view place = error.primary.span.text();
    const std::string_view all = span_.text();
    const size_t line_end = all.find('\n', error.primary.span.begin - span_.begin);
    error.advice = advice_on(all.substr(0, line_end), place == "\t");
    const size_t context = parser_.context_mark.index;
    if (!parser_.context || context == at) throw std::move(error);
    throw std::move(error).also(between(context, context + 1), parser_.context);
  }

  static std::string string_of(const yaml_char_t* text) {
    return text ? reinterpret_cast<const char*>(text) : "";
  }

  void grow(size_t size) {
    size_ += size;
    if (size_ > max_size) throw Diagnostic(here(), "there are more than {} values", max_size);
  }

  // The one that starts at the current event, which is then its last.
  Value value(int depth) {
    if (depth > max_nesting) throw Diagnostic(here(), "nested more than {} deep", max_nesting);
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
  Input input_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Anchored> anchors_;
  size_t size_ = 0;
};

}  // namespace

Value parse(const Span& text) { return Reader(text).document(); }

}  // namespace ppl::yaml
