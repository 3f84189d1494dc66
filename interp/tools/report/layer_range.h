#pragma once

#include <string>
#include <vector>

#include "interp/compiler/compiled.h"

namespace ppl {

// The layers of one stage. Either end may lie in the middle of a layer.
struct LayerRange {
  double first = 0;
  double count = 0;

  bool ends_inside_a_layer() const;
  std::vector<int> layers() const;  // Of which it holds any part.
  std::string text() const;         // "none", "3", "0-2", or with sublayers "2b-4a"
};

// As `pipeline.layers` takes them.
std::vector<double> layers_per_stage(const Compiled& compiled);

std::vector<LayerRange> layer_ranges(const Compiled& compiled);

}  // namespace ppl
