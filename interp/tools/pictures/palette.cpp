#include "interp/tools/pictures/palette.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ppl {

Palette::Palette(const Pipeline& pipeline) {
  std::vector<int> seen(pipeline.ranks());
  for (const int rank : ranks_of_stages(pipeline)) {
    const double chunk = seen[rank]++;
    depths_.push_back(pipeline.chunks == 1 ? 0.5 : chunk / (pipeline.chunks - 1));
  }
}

std::string Palette::color(JobKind kind, int32_t stage) const {
  const Hue& hue = *std::ranges::find(hues, kind, &Hue::kind);
  const auto channel = [&](int shift) {
    return std::lround(
        std::lerp(hue.first >> shift & 255, hue.last >> shift & 255, depths_[stage]));
  };
  return fmt::format("#{:02x}{:02x}{:02x}", channel(16), channel(8), channel(0));
}

}  // namespace ppl
