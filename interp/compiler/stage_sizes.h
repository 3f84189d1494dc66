#pragma once

// The cut: how a model's layers are shared out among the stages.

#include <cstdint>
#include <vector>

namespace ppl {

enum class LayerRule : uint8_t { balanced, even };

// A stage may end after any sublayer. In a transformer, those are a layer's attention and its MLP.
inline constexpr int sublayers_per_layer = 2;

// How many of the layers' sublayers each stage has.
using StageSizes = std::vector<int>;

}  // namespace ppl
