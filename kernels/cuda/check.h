#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace ppl::cuda {

// `what` names the call. The fault of an earlier kernel may surface in any call.
inline void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string(what) + " failed: " + cudaGetErrorString(status));
}

}  // namespace ppl::cuda
