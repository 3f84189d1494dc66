#pragma once

#include <cstdint>
#include <optional>

#include "interp/language/eval/settings.h"

namespace ppl {

// The least `max_position_embeddings` in the configs of the modules that `pretrained` made.
std::optional<int64_t> pretrained_positions(const Settings& settings);

}  // namespace ppl
