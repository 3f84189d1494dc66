#include "interp/tools/report/pretrained_positions.h"

#include <algorithm>

#include "interp/language/eval/naming.h"
#include "support/files/json.h"

namespace ppl {

std::optional<int64_t> pretrained_positions(const Settings& settings, bool also_fresh) {
  std::optional<int64_t> least;
  const Naming naming(*settings.model.as<Instance>(), settings.span_of("model"));
  for (const Naming::NamedModule& module : naming.modules) {
    const auto& folder = also_fresh ? module.instance->config_folder : module.instance->folder;
    if (!folder) continue;
    const nlohmann::ordered_json config = read_json_file(*folder / "config.json");
    const auto found = config.find("max_position_embeddings");
    if (found == config.end() || !found->is_number_integer()) continue;
    const auto positions = found->get<int64_t>();
    least = std::min(positions, least.value_or(positions));
  }
  return least;
}

}  // namespace ppl
