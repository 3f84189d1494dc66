// Prints what the tests without a GPU have to assume.

#include <fmt/format.h>

#include <string>

#include "kernels/cuda/check.h"
#include "kernels/cuda/libraries.h"
#include "runtime/devices/cuda/gpus.h"
#include "tests/catch.h"

namespace ppl::cuda {
namespace {

// As cuDNN sees GPU 0, in the form that it takes to plan without a device.
std::string device_json() {
  const Cudnn& library = cudnn();
  const auto require = [](cudnnStatus_t status) { REQUIRE(status == CUDNN_STATUS_SUCCESS); };
  check(cudaSetDevice(0), "cudaSetDevice");
  cudnnHandle_t handle = nullptr;
  require(library.cudnnCreate(&handle));
  cudnnBackendDescriptor_t device = nullptr;
  require(library.cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device));
  const int32_t ordinal = 0;
  require(library.cudnnBackendSetAttribute(device, CUDNN_ATTR_DEVICEPROP_DEVICE_ID,
                                           CUDNN_TYPE_INT32, 1, &ordinal));
  require(library.cudnnBackendFinalize(device));

  std::string json(1 << 14, '\0');
  int64_t length = 0;
  require(library.cudnnBackendGetAttribute(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                           CUDNN_TYPE_CHAR, std::ssize(json), &length,
                                           json.data()));
  require(library.cudnnBackendDestroyDescriptor(device));
  require(library.cudnnDestroy(handle));
  return json.substr(0, json.find('\0'));
}

TEST_CASE("the libraries load", "[.][versions]") {
  const Gpus gpus = find_gpus();
  INFO(gpus.missing);
  REQUIRE(gpus.count > 0);
  int nccl_version = 0;
  REQUIRE(nccl().ncclGetVersion(&nccl_version) == ncclSuccess);
  fmt::print("{} x {}, {} bytes for arenas and NCCL\n", gpus.count, gpus.name, gpus.memory_bytes);
  fmt::print("cuBLASLt in {}\ncuDNN {} in {}\nNCCL {} in {}\n", cublaslt().path(),
             cudnn().cudnnGetVersion(), cudnn().path(), nccl_version, nccl().path());
  if (const std::string reason = nccl().why_serial(); !reason.empty()) {
    fmt::print("NCCL's kernels can't overlap: {}\n", reason);
  }
}

TEST_CASE("cuDNN describes the GPU", "[.][describe]") {
  REQUIRE(find_gpus().count > 0);
  fmt::print("{}\n", device_json());
}

}  // namespace
}  // namespace ppl::cuda
