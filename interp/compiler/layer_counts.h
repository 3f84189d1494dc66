#pragma once

// How a model's layers are shared out among the stages.

#include <cstdint>
#include <vector>

namespace ppl {

enum class LayerRule : uint8_t { balanced, even };

// For each stage. With Strategy::halves, they count halves of layers.
using LayerCounts = std::vector<int>;

}  // namespace ppl
