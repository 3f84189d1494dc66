#include "interp/tools/driver/pins.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace ppl {

Pins find_pins(const Script& script) {
  Pins pins;
  for (const auto& entry : script.program.settings) {
    const std::string& key = entry.first;
    const bool is_tuned =
        key.starts_with("mesh.") || key.starts_with("pipeline.") || key == "train.micro_batch";
    const auto sets = [&](const Script::Override& change) {
      return change.block ? change.block->text + "." + change.name.text == key
                          : change.name.text == entry.second.span.text();
    };
    if (is_tuned && std::ranges::any_of(script.overrides(), sets)) pins.insert(key);
  }
  return pins;
}

void check_pinned_mesh(const Pins& pins, const Settings& settings, int ranks) {
  const Mesh& mesh = settings.mesh;
  std::vector<std::string> terms;
  int64_t product = 1;
  for (const auto& [key, size] : {std::pair{"mesh.cp", mesh.cp},
                                  {"mesh.dp", mesh.dp},
                                  {"mesh.tp", mesh.tp},
                                  {"mesh.pp", mesh.pp}}) {
    if (!pins.contains(key)) continue;
    terms.push_back(fmt::format("`{}` = {}", key, size));
    product *= size;
    const bool is_whole = terms.size() == Mesh::axes.size();
    if (is_whole ? ranks == product : ranks % product == 0) continue;
    throw Diagnostic(settings.span_of(key), "no mesh of {} ranks has {}", ranks,
                     fmt::join(terms, " and "))
        .note("`tune` keeps what `--set` sets, and `dp * cp * tp * pp` must be `--ranks`");
  }
}

}  // namespace ppl
