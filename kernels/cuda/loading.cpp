#include "kernels/cuda/loading.h"

#include <vector>

#include "kernels/cuda/check.h"

namespace ppl::cuda {
namespace {

std::vector<const void*>& kernels() {
  static std::vector<const void*> all;
  return all;
}

}  // namespace

void load_kernels() {
  for (const void* kernel : kernels()) {
    // The attributes are in the code, so asking for them loads it.
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  }
}

bool enlist_kernel(const void* kernel) {
  kernels().push_back(kernel);
  return true;
}

}  // namespace ppl::cuda
