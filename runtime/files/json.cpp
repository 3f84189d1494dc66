#include "runtime/files/json.h"

#include <set>
#include <sstream>

#include "runtime/error.h"
#include "runtime/files/input_file.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

// The library's message, without its code, its place and its echo of the input.
std::string cause_of(const Json::exception& error) {
  const std::string_view message = error.what();
  const size_t dash = message.find(" - ");
  if (dash == std::string_view::npos) return "a number is out of range";
  const std::string_view cause = message.substr(dash + 3);
  return std::string(cause.substr(0, cause.find("; last read")));
}

// Builds a value from the parser's events. The library's own builder has no bound on nesting, lets
// a repeated key replace the first, and takes quadratic time over an object's keys.
class Reader : public nlohmann::json_sax<Json> {
 public:
  Reader(const std::string& text, const std::string& origin, int64_t first_line)
      : text_(text), origin_(origin), first_line_(first_line), stream_(text) {}

  Json read() {
    // The library would take it for the end of the text.
    if (const size_t nul = text_.find('\0'); nul != std::string::npos) {
      throw error_at(nul, "not JSON: a NUL byte, as in a binary or UTF-16 file");
    }
    open_.push_back({Json::array()});
    Json::sax_parse(stream_, this);
    return std::move(open_.front().value.front());
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& value) override { return add(std::move(value)); }
  bool start_object(size_t /*size*/) override { return start(Json::object()); }
  bool start_array(size_t /*size*/) override { return start(Json::array()); }
  bool end_object() override { return finish(); }
  bool end_array() override { return finish(); }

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
    if (before.starts_with(byte_order_mark)) before.remove_prefix(byte_order_mark.size());
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    return RunError("{}:{}:{}: {}", origin_,
                    first_line_ + std::count(before.begin(), before.end(), '\n'),
                    1 + std::count_if(line.begin(), line.end(), starts_character), cause);
  }

  const std::string& text_;
  const std::string& origin_;
  int64_t first_line_;
  std::istringstream stream_;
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
