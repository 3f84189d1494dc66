#include "kernels/cuda/libraries.h"

#include <dlfcn.h>
#include <fmt/core.h>

namespace ppl::cuda {
namespace {

// cuDNN asks the loader for NVRTC, and NVRTC for its builtins. Neither knows ppl's search path, and
// NVRTC doesn't even look beside itself, but the loader hands out what is already open.
struct Nvrtc : Library {
  explicit Nvrtc(size_t cuda_major) : Library(fmt::format("libnvrtc.so.{}", cuda_major)) {
    int major = 0;
    int minor = 0;
    if (reinterpret_cast<int (*)(int*, int*)>(find("nvrtcVersion"))(&major, &minor) != 0) {
      throw MissingLibrary("NVRTC does not tell its version");
    }
    open_library(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  }
};

}  // namespace

void* Library::find(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) {
    throw MissingLibrary(fmt::format("{} is too old: it has no {}", file_, function));
  }
  return address;
}

// Only the major version whose headers ppl was built with has the same types.
CublasLt::CublasLt() : Library(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR)) {}
Nccl::Nccl() : Library(fmt::format("libnccl.so.{}", NCCL_MAJOR)) {}

// Its builds for CUDA 12 and 13 have one name, and each wants its own NVRTC.
Cudnn::Cudnn() : Library(fmt::format("libcudnn.so.{}", CUDNN_MAJOR)) {
  const Nvrtc compiler(cudnnGetCudartVersion() / 1000);
}

const CublasLt& cublaslt() {
  static const CublasLt table;
  return table;
}

const Cudnn& cudnn() {
  static const Cudnn table;
  return table;
}

const Nccl& nccl() {
  static const Nccl table;
  return table;
}

}  // namespace ppl::cuda
