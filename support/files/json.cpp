#include "support/files/json.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <set>
#include <sstream>

#include "support/error.h"
#include "support/files/input_file.h"
#include "support/text.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

using Double = std::numeric_limits<double>;

constexpr std::array<std::pair<std::string_view, double>, 3> non_finite_words{
    {{"NaN", Double::quiet_NaN()},
     {"Infinity", Double::infinity()},
     {"-Infinity", -Double::infinity()}}};

// The library knows none of these words, so each one outside a string becomes a 0 between spaces,
// which keeps all places. Returns their values, by the offset of that 0.
std::map<size_t, double> hide_non_finite(std::string& text) {
  std::map<size_t, double> hidden;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (in_string) {
      if (text[at] == '\\') ++at;
      continue;
    }
    for (const auto& [word, value] : non_finite_words) {
      if (!std::string_view(text).substr(at).starts_with(word)) continue;
      text.replace(at, word.size(), word.size(), ' ')[at + 1] = '0';
      hidden[at + 1] = value;
    }
  }
  return hidden;
}

// The library's message, without its code, its place and its echo of the input.
std::string cause_of(const Json::exception& error) {
  const std::string_view message = error.what();
  if (message.starts_with("[json.exception.out_of_range")) return "a number is out of range";
  const size_t dash = message.find(" - ");
  if (dash == std::string_view::npos) return "unexpected end of input";  // As 3.12 has it.
  const std::string_view cause = message.substr(dash + 3);
  return std::string(cause.substr(0, cause.find("; last read")));
}

// Builds a value from the parser's events. The library's own builder has no bound on nesting, lets
// a repeated key replace the first, and takes quadratic time over an object's keys.
class Reader : public nlohmann::json_sax<Json> {
 public:
  Reader(const std::string& text, const std::string& origin, int64_t first_line)
      : text_(text), origin_(origin), first_line_(first_line) {}

  Json read() {
    if (const std::optional<text::Flaw> flaw = text::find_flaw(text_))
      throw error_at(flaw->offset, fmt::format("{}; {}", flaw->cause, text::Flaw::advice));
    std::string standard = text_;
    non_finite_ = hide_non_finite(standard);
    stream_.str(std::move(standard));
    open_.push_back({Json::array()});
    Json::sax_parse(stream_, this);
    return std::move(open_.front().value.front());
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& value) override { return add(std::move(value)); }
  bool start_object(size_t /*size*/) override { return start(Json::object()); }
  bool start_array(size_t /*size*/) override { return start(Json::array()); }
  bool end_object() override { return finish(); }
  bool end_array() override { return finish(); }

  bool number_unsigned(uint64_t value) override {
    if (non_finite_.empty()) return add(value);
    // The parser has read one byte past the number.
    const auto hidden = non_finite_.find(static_cast<size_t>(stream_.tellg()) - 2);
    return hidden == non_finite_.end() ? add(value) : add(hidden->second);
  }

  bool key(std::string& key) override {
    Container& object = open_.back();
    if (!object.keys.insert(key).second) {
      throw error_here(fmt::format("the key {} appears twice", Json(key).dump()));
    }
    object.value.get_ref<Json::object_t&>().emplace_back(std::move(key), nullptr);
    return true;
  }

  bool parse_error(size_t bytes_read, const std::string& /*token*/,
                   const Json::exception& error) override {
    throw error_at(bytes_read - 1, "not JSON: " + cause_of(error));
  }

 private:
  struct Container {
    Json value;
    std::set<std::string> keys;
  };

  bool add(Json value) {
    Json& parent = open_.back().value;
    if (parent.is_array()) {
      parent.push_back(std::move(value));
    } else {
      parent.get_ref<Json::object_t&>().back().second = std::move(value);
    }
    return true;
  }

  bool start(Json empty) {
    if (open_.size() > max_json_nesting) {
      throw error_here(fmt::format("nested more than {} levels deep", max_json_nesting));
    }
    open_.push_back({std::move(empty)});
    return true;
  }

  bool finish() {
    Json value = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(value));
  }

  // At the last byte read.
  RunError error_here(std::string_view cause) {
    return error_at(static_cast<size_t>(stream_.tellg()) - 1, cause);
  }

  RunError error_at(size_t offset, std::string_view cause) const {
    std::string_view before = std::string_view(text_).substr(0, offset);
    if (before.starts_with(text::byte_order_mark))
      before.remove_prefix(text::byte_order_mark.size());
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    return RunError("{}:{}:{}: {}", origin_,
                    first_line_ + std::count(before.begin(), before.end(), '\n'),
                    1 + text::count_characters(line), cause);
  }

  const std::string& text_;
  const std::string& origin_;
  int64_t first_line_;
  std::istringstream stream_;
  std::map<size_t, double> non_finite_;
  std::vector<Container> open_;  // The outermost receives the whole value.
};

}  // namespace

Json parse_json(const std::string& text, const std::string& origin, int64_t first_line) {
  return Reader(text, origin, first_line).read();
}

std::string json_string(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string read_json_text(const std::filesystem::path& path) {
  const InputFile file(path);
  if (file.size() > max_json_bytes) {
    throw RunError("`{}` is too long for a JSON file: {} bytes, and the limit is {}", path.string(),
                   file.size(), max_json_bytes);
  }
  return file.read_text(0, file.size());
}

Json read_json_file(const std::filesystem::path& path) {
  return parse_json(read_json_text(path), path.string());
}

}  // namespace ppl
