// load_kernels() against what nvcc really emits. The linker sends two of the runtime's calls here.

#include "kernels/cuda/loading.h"

#include <cuda_runtime_api.h>

#include <map>
#include <string>

#include "tests/catch.h"

namespace {

// By the address that launches use. nvcc's code fills it before main starts.
std::map<const void*, std::string>& unloaded() {
  static std::map<const void*, std::string> names;
  return names;
}

}  // namespace

// The arguments after the name are of no interest.
extern "C" void __wrap___cudaRegisterFunction(void** /*module*/, const char* kernel,
                                              const char* name) {
  unloaded().emplace(kernel, name);
}

extern "C" cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/,
                                                    const void* kernel) {
  return unloaded().erase(kernel) == 1 ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

TEST_CASE("every kernel that nvcc registers is loaded, once") {
  REQUIRE(unloaded().size() > 40);
  ppl::cuda::load_kernels();
  for (const auto& [kernel, name] : unloaded()) FAIL_CHECK(name << " is not loaded");
}
