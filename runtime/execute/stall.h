#pragma once

#include <string>
#include <string_view>

#include "runtime/plan/plan.h"

namespace ppl {

// Says what holds up a rank that has stood for `time` at an instruction of its step:
// "rank 2 waited 600 s for 5F3 from rank 1". A message is named after the job that made it.
std::string describe_stall(const Plan& plan, int rank, size_t instruction, std::string_view time);

}  // namespace ppl
