#pragma once

#include <string>
#include <vector>

namespace ppl::cuda {

// The user's values that set_gpu_environment() has replaced, as "NCCL_ALGO=Tree".
const std::vector<std::string>& replaced_variables();

}  // namespace ppl::cuda
