#pragma once

#include <vector>

#include "kernels/map.h"

namespace ppl::testing {

// A tensor's elements in row-major order, whatever its strides and dtype.
using Values = std::vector<double>;

// What kernel.h says that a kernel computes, in plain loops and fp64, with no result rounded.
// Takes the operands' values before the launch, and returns them as they are after it.
std::vector<Values> reference(const Kernel& kernel, const LaunchContext& context,
                              std::vector<Values> operands);

}  // namespace ppl::testing
