#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tokenizer/regex.h"
#include "support/error.h"

namespace ppl::tokenizer {

// Two bits of a token's word are left for the token cache's marks.
inline constexpr int32_t max_token_id = (1 << 30) - 1;

// A value in a JSON file, with its place there. A conversion that fails is a RunError such as
// "`tokenizer.json`: `model.vocab` must be an object". The file's value must outlive it.
class Field {
 public:
  Field(const nlohmann::ordered_json& json, const std::string& file) : json_(&json), file_(&file) {}

  // Null if the object lacks it. The members of null are null.
  Field operator[](std::string_view key) const;

  bool is_null() const;
  bool is_text() const;
  bool is_list() const;
  bool is_record() const;

  const std::string& text() const;
  bool flag(bool otherwise) const;
  double number() const;
  int32_t id() const;
  std::vector<Field> items() const;  // Of null, none.
  void for_each_member(const std::function<void(const std::string&, const Field&)>& visit) const;
  // Of {"String": ...} or {"Regex": ...}.
  Regex pattern() const;

  // `what` follows its name, as in "must be a string".
  RunError error(std::string_view what) const;
  // For a feature that ppl doesn't have.
  RunError lacking(std::string_view feature, std::string_view instead = {}) const;

 private:
  Field child(const nlohmann::ordered_json& json, std::string path) const;

  const nlohmann::ordered_json* json_;
  const std::string* file_;
  std::string path_;
};

// A stage of a tokenizer as the list of its steps: none for null, and those under `key` for a
// Sequence.
std::vector<Field> steps_of(const Field& stage, std::string_view key);

// In double quotes, with JSON's escapes, and cut short if it is long.
std::string quote(std::string_view text);

}  // namespace ppl::tokenizer
