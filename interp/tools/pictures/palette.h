#pragma once

// A job's hue tells its kind, and its shade tells its chunk. Dark text is legible on all of them.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "interp/compiler/schedule/order.h"

namespace ppl {

struct Hue {
  JobKind kind;
  std::string_view meaning;
  uint32_t first;  // The RGB of a rank's first chunk.
  uint32_t last;
};

// In the legend's order.
inline constexpr std::array<Hue, 8> hues{{
    {JobKind::forward, "forward", 0x9CC7FB, 0x4F93EC},
    {JobKind::backward, "backward", 0x8ADFC4, 0x27AE8B},
    {JobKind::input, "input gradient", 0x9FE0A5, 0x43B35F},
    {JobKind::weight, "weight gradient", 0xFBD78A, 0xEDA32B},
    {JobKind::replay, "early recompute", 0xD3BFFA, 0xA785EE},
    {JobKind::gather_weights, "gather weights", 0xF2A9CF, 0xE07AB1},
    {JobKind::reduce_gradients, "reduce gradients", 0xF5A592, 0xE87A61},
    {JobKind::update, "update", 0xA9B4C4, 0xA9B4C4},
}};

class Palette {
 public:
  explicit Palette(const Pipeline& pipeline);

  // "#rrggbb"
  std::string color(JobKind kind, int32_t stage) const;

 private:
  std::vector<double> depths_;  // Of each stage among its rank's, from 0 to 1.
};

}  // namespace ppl
