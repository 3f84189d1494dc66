#pragma once

#include <cstdint>
#include <optional>

#include "interp/language/eval/settings.h"

namespace ppl {

// The least `max_position_embeddings` in the configs of the modules that `pretrained` made, and
// with `also_fresh`, that `from_config` did.
std::optional<int64_t> pretrained_positions(const Settings& settings, bool also_fresh = false);

}  // namespace ppl
