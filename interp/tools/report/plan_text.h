#pragma once

#include <string>

#include "interp/compiler/compiled.h"
#include "interp/language/eval/settings.h"

namespace ppl {

// The plan in a few lines.
std::string plan_summary(const Compiled& compiled, const Settings& settings,
                         const Machine& machine);

// Tables of the stages, the memory and the recompute rules, and each rank's jobs.
std::string plan_details(const Compiled& compiled);

// PyTorch's compute-only schedule format.
std::string plan_csv(const Compiled& compiled);

// The plan's rules, as a program.
std::string recompute_block(const Compiled& compiled);

}  // namespace ppl
