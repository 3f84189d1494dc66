#pragma once

#include <vector>

#include "tests/kernels/cases.h"

namespace ppl::testing {

// Shapes for each way in which a GPU divides a kernel's work: whole packs, teams of every size, and
// sums in several segments or groups. The cases that all devices share are mostly of odd sizes.
std::vector<Case> partition_cases();

}  // namespace ppl::testing
