#pragma once

#include <array>
#include <string_view>

namespace ppl {

// What every line of the log has. A model's own means follow, and then those of the validation.
inline constexpr std::array<std::string_view, 6> step_fields{"step", "loss",    "grad_norm",
                                                             "lr",   "seconds", "tokens_per_s"};

// What it has for a model with experts.
inline constexpr std::array<std::string_view, 2> route_fields{"expert_load", "overflow"};

}  // namespace ppl
