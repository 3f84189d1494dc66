#include "interp/eval/from_json.h"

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

}  // namespace ppl
