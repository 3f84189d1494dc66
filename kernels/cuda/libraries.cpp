#include "kernels/cuda/libraries.h"

#include <dlfcn.h>
#include <fmt/core.h>

namespace ppl::cuda {

void* Library::find(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) {
    throw MissingLibrary(fmt::format("{} is too old: it has no {}", file_, function));
  }
  return address;
}

// Only the major version whose headers ppl was built with has the same types.
CublasLt::CublasLt() : Library(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR)) {}
Cudnn::Cudnn() : Library(fmt::format("libcudnn.so.{}", CUDNN_MAJOR)) {}
Nccl::Nccl() : Library(fmt::format("libnccl.so.{}", NCCL_MAJOR)) {}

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
