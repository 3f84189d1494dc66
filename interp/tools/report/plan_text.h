#pragma once

#include <string>
#include <vector>

#include "interp/compiler/compiled.h"
#include "interp/language/eval/settings.h"

namespace ppl {

// The plan in a few lines.
std::string plan_summary(const Compiled& compiled, const Settings& settings,
                         const Machine& machine);

// The lines that a picture needs to stand alone: the model and the batch; the mesh and the machine.
std::vector<std::string> plan_caption(const Compiled& compiled, const Settings& settings,
                                      const Machine& machine);

// Empty unless the plan is for GPUs, and is slow because the program names no precision.
std::string advice_on_precision(const Settings& settings, const Machine& machine);

// For a plan that doesn't fit, of a program that describes no cluster.
inline constexpr std::string_view advice_on_machine =
    "the ranks share this machine; `cluster { device = h100 }` plans for GPUs that it lacks";

// Tables of the stages, the memory and the recompute rules, and each rank's jobs.
std::string plan_details(const Compiled& compiled);

// PyTorch's compute-only schedule format.
std::string plan_csv(const Compiled& compiled);

// The plan's rules, as a program.
std::string recompute_block(const Compiled& compiled);

}  // namespace ppl
