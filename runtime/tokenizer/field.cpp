#include "runtime/tokenizer/field.h"

#include <nlohmann/json.hpp>

namespace ppl::tokenizer {
namespace {

using Json = nlohmann::ordered_json;

// Real tokenizers have under ten. Each step may multiply the length of a text.
constexpr size_t max_steps = 32;
constexpr size_t max_pattern_bytes = 1 << 14;

}  // namespace

Field Field::child(const Json& json, std::string path) const {
  Field field(json, *file_);
  field.path_ = std::move(path);
  return field;
}

Field Field::operator[](std::string_view key) const {
  static const Json null;
  if (!is_null() && !json_->is_object()) throw error("must be an object");
  const auto found = json_->find(std::string(key));
  return child(found == json_->end() ? null : *found,
               fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key));
}

bool Field::is_null() const { return json_->is_null(); }
bool Field::is_text() const { return json_->is_string(); }
bool Field::is_list() const { return json_->is_array(); }
bool Field::is_record() const { return json_->is_object(); }

const std::string& Field::text() const {
  if (!is_text()) throw error("must be a string");
  return json_->get_ref<const std::string&>();
}

bool Field::flag(bool otherwise) const {
  if (is_null()) return otherwise;
  if (!json_->is_boolean()) throw error("must be true or false");
  return json_->get<bool>();
}

double Field::number() const {
  if (!json_->is_number()) throw error("must be a number");
  return json_->get<double>();
}

int32_t Field::id() const {
  if (!json_->is_number_unsigned() || json_->get<uint64_t>() > max_token_id)
    throw error(fmt::format("must be a token's id, from 0 to {}", max_token_id));
  return json_->get<int32_t>();
}

std::vector<Field> Field::items() const {
  if (!is_null() && !is_list()) throw error("must be a list");
  std::vector<Field> items;
  items.reserve(json_->size());
  for (const Json& item : *json_)
    items.push_back(child(item, fmt::format("{}[{}]", path_, items.size())));
  return items;
}

void Field::for_each_member(
    const std::function<void(const std::string&, const Field&)>& visit) const {
  if (!json_->is_object()) throw error("must be an object");
  for (const auto& [key, value] : json_->get_ref<const Json::object_t&>())
    visit(key, child(value, fmt::format("{}[{}]", path_, quote(key))));
}

Regex Field::pattern() const {
  const bool literal = !(*this)["String"].is_null();
  const Field source = (*this)[literal ? "String" : "Regex"];
  if (source.text().empty() || source.text().size() > max_pattern_bytes)
    throw source.error(fmt::format("must have from 1 to {} bytes", max_pattern_bytes));
  try {
    return Regex(source.text(), literal ? Regex::Syntax::literal : Regex::Syntax::regex);
  } catch (const RunError& cause) {
    throw source.error(fmt::format("is not a regular expression: {}", quote(cause.what())));
  }
}

RunError Field::error(std::string_view what) const {
  if (path_.empty()) return RunError("`{}` {}", *file_, what);
  return RunError("`{}`: `{}` {}", *file_, path_, what);
}

RunError Field::lacking(std::string_view feature, std::string_view instead) const {
  return error(fmt::format("asks for {}, which ppl's tokenizer lacks{}{}", feature,
                           instead.empty() ? "" : "; it has ", instead));
}

std::vector<Field> steps_of(const Field& stage, std::string_view key) {
  if (stage.is_null()) return {};
  if (stage["type"].text() != "Sequence") return {stage};
  std::vector<Field> steps;
  for (const Field& item : stage[key].items()) {
    for (Field& step : steps_of(item, key)) steps.push_back(std::move(step));
    if (steps.size() > max_steps) throw stage.error(fmt::format("has over {} steps", max_steps));
  }
  return steps;
}

std::string quote(std::string_view text) {
  constexpr size_t most = 60;
  const std::string whole =
      Json(text.substr(0, most)).dump(-1, ' ', false, Json::error_handler_t::ignore);
  return text.size() > most ? whole + "..." : whole;
}

}  // namespace ppl::tokenizer
