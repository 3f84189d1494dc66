#include "interp/tools/report/layer_range.h"

#include <fmt/format.h>

#include <cmath>

namespace ppl {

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
  const char* const closing = first + count == std::floor(first + count) ? "" : "a";
  if (held.size() == 1) return fmt::format("{}{}{}", held[0], opening, closing);
  return fmt::format("{}{}-{}{}", held.front(), opening, held.back(), closing);
}

std::vector<LayerRange> layer_ranges(const Compiled& compiled) {
  std::vector<LayerRange> ranges;
  double first = 0;
  for (const double pieces : compiled.layers) {
    ranges.push_back({first, pieces / compiled.graph.pieces_per_layer});
    first += ranges.back().count;
  }
  return ranges;
}

}  // namespace ppl
