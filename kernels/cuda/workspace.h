#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace ppl::cuda {

// The scratch that a launch needs. It is arithmetic on shapes and is built without the toolkit, so
// a laptop plans the same bytes as the cluster.
int64_t workspace_bytes(const Kernel& kernel);

}  // namespace ppl::cuda
