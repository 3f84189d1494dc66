#include "interp/report/json.h"

#include <nlohmann/json.hpp>

#include "interp/syntax/diagnostic.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

Json convert(const Object& object) {
  if (object.is_none()) return nullptr;
  if (const auto* flag = object.as<bool>()) return *flag;
  if (const auto* integer = object.as<int64_t>()) return *integer;
  if (const auto* real = object.as<double>()) return *real;
  if (const auto* text = object.as<Text>()) return text->text;
  if (const auto* list = object.as<List>()) {
    Json array = Json::array();
    for (const Object& item : list->items) array.push_back(convert(item));
    return array;
  }
  const auto* record = object.as<Record>();
  if (!record) throw InternalError("to_json: JSON can't hold {}", object.kind());
  Json fields = Json::object();
  for (const auto& [name, value] : record->fields) fields[name] = convert(value);
  return fields;
}

}  // namespace

std::string to_json(const Object& object) { return convert(object).dump(); }

}  // namespace ppl
