#include "interp/language/eval/from_json.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace ppl {

Object from_json(const nlohmann::ordered_json& json, const Span& span) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max())
    return json.get<double>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) {
    const auto number = json.get<double>();
    if (std::isfinite(number)) return number;
    // The language has no such numbers. As words, they are a mistake only where a number is needed.
    return Text(std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
  }
  if (json.is_string()) return Text(json.get<std::string>());
  if (json.is_array()) {
    List list;
    for (const auto& item : json) list.add(from_json(item, span), span);
    return list;
  }
  if (json.is_null()) return {};
  Record record;
  for (const auto& entry : json.items())
    record.add(entry.key(), from_json(entry.value(), span), span);
  return record;
}

std::optional<nlohmann::ordered_json> as_json(const Object& object) {
  using Json = nlohmann::ordered_json;
  std::optional<Json> json(std::in_place);
  if (const auto* list = object.as<List>()) {
    *json = Json::array();
    for (const Object& item : list->items) {
      std::optional<Json> inner = as_json(item);
      if (!inner) return inner;
      json->push_back(std::move(*inner));
    }
  } else if (const auto* record = object.as<Record>()) {
    *json = Json::object();
    for (const auto& [name, value] : record->fields) {
      std::optional<Json> inner = as_json(value);
      if (!inner) return inner;
      json->get_ref<Json::object_t&>().emplace_back(name, std::move(*inner));
    }
  } else if (const auto* flag = object.as<bool>()) {
    *json = *flag;
  } else if (const auto* integer = object.as<int64_t>()) {
    *json = *integer;
  } else if (const auto* real = object.as<double>()) {
    *json = *real;
  } else if (const auto* text = object.as<Text>()) {
    *json = text->text;
  } else if (!object.is_none()) {
    json.reset();
  }
  return json;
}

}  // namespace ppl
