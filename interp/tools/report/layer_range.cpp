#include "interp/tools/report/layer_range.h"

#include <fmt/format.h>

#include <cmath>

namespace ppl {

bool LayerRange::ends_inside_a_layer() const { return first + count != std::floor(first + count); }

std::vector<int> LayerRange::layers() const {
  std::vector<int> layers;
  for (auto layer = static_cast<int>(first); count > 0 && layer < first + count; ++layer)
    layers.push_back(layer);
  return layers;
}

std::string LayerRange::text() const {
  const std::vector<int> held = layers();
  if (held.empty()) return "none";
  const char* const opening = first == std::floor(first) ? "" : "b";
  const char* const closing = ends_inside_a_layer() ? "a" : "";
  if (held.size() == 1) return fmt::format("{}{}{}", held[0], opening, closing);
  return fmt::format("{}{}-{}{}", held.front(), opening, held.back(), closing);
}

std::vector<double> layers_per_stage(const Compiled& compiled) {
  std::vector<double> counts;
  for (const double size : compiled.stage_sizes) counts.push_back(size / sublayers_per_layer);
  return counts;
}

std::vector<LayerRange> layer_ranges(const Compiled& compiled) {
  std::vector<LayerRange> ranges;
  double first = 0;
  for (const double count : layers_per_stage(compiled)) {
    ranges.push_back({first, count});
    first += count;
  }
  return ranges;
}

}  // namespace ppl
