#include "runtime/checkpoint/format_1.h"

#include <nlohmann/json.hpp>

namespace ppl {

// Format 1 has every weight in fp32, frozen or not. One that is `trained` also has AdamW's two
// moments, which are split as it is.
void upgrade_format_1(nlohmann::ordered_json& manifest) {
  using Json = nlohmann::ordered_json;
  manifest["state"] = Json::object();
  for (const auto& entry : manifest["weights"].items()) {
    Json& weight = entry.value();
    if (!weight.is_object()) continue;
    const Json shard = weight["piece"];
    const Json state = weight["trained"] == true ? Json{"mean", "variance"} : Json::array();
    weight.update({{"dtype", "fp32"}, {"file", "weights"}, {"shard", shard}, {"state", state}});
  }
}

}  // namespace ppl
