#include "runtime/checkpoint/format_1.h"

#include <nlohmann/json.hpp>

namespace ppl {

// Format 1 has every weight in fp32, frozen or not. One that is `trained` also has AdamW's two
// moments, which are split as it is.
void upgrade_format_1(nlohmann::ordered_json& manifest) {
  auto state = nlohmann::ordered_json::object();
  for (const auto& entry : manifest["weights"].items()) {
    nlohmann::ordered_json& weight = entry.value();
    if (!weight.is_object()) continue;
    const nlohmann::ordered_json shard = weight["piece"];
    weight.update({{"dtype", "fp32"}, {"file", "weights"}, {"shard", shard}});
    if (weight["trained"] != true) continue;
    for (const char* name : {":mean", ":variance"})
      (state[entry.key() + name] = weight).update({{"file", "optimizer"}, {"updates", 0U}});
  }
  manifest["state"] = std::move(state);
}

}  // namespace ppl
