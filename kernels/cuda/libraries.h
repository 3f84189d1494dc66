#pragma once

// NVIDIA's libraries are opened when they are first needed, so that ppl starts where they are not
// installed. Each table's members have the names and types of the library's functions.

#include <cublasLt.h>
#include <cudnn.h>
#include <nccl.h>

#include <string>

#include "kernels/cuda/open_library.h"

namespace ppl::cuda {

// An open library. It is never closed, since its threads and exit handlers outlive its users.
class Library {
 public:
  std::string path() const { return path_of_library(handle_); }

 protected:
  explicit Library(void* handle) : handle_(handle) {}

  // Throws MissingLibrary if this release lacks the function.
  void* find(const char* function) const;

 private:
  void* handle_;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the name is being declared.
#define PPL_FUNCTION(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))

struct CublasLt : Library {
  CublasLt();

  PPL_FUNCTION(cublasLtCreate);
  PPL_FUNCTION(cublasLtDestroy);
  PPL_FUNCTION(cublasLtGetStatusName);
  PPL_FUNCTION(cublasLtMatmul);
  PPL_FUNCTION(cublasLtMatmulAlgoCheck);
  PPL_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  PPL_FUNCTION(cublasLtMatmulDescCreate);
  PPL_FUNCTION(cublasLtMatmulDescDestroy);
  PPL_FUNCTION(cublasLtMatmulDescSetAttribute);
  PPL_FUNCTION(cublasLtMatmulPreferenceCreate);
  PPL_FUNCTION(cublasLtMatmulPreferenceDestroy);
  PPL_FUNCTION(cublasLtMatmulPreferenceSetAttribute);
  PPL_FUNCTION(cublasLtMatrixLayoutCreate);
  PPL_FUNCTION(cublasLtMatrixLayoutDestroy);
  PPL_FUNCTION(cublasLtMatrixLayoutSetAttribute);
};

// It brings NVRTC with it, which compiles its attention.
struct Cudnn : Library {
  // Earlier releases want another mask and a zeroed dq, and 9.10.0 and 9.10.1 have known bugs.
  static constexpr size_t oldest_version = 91002;

  Cudnn();

  PPL_FUNCTION(cudnnBackendCreateDescriptor);
  PPL_FUNCTION(cudnnBackendDestroyDescriptor);
  PPL_FUNCTION(cudnnBackendExecute);
  PPL_FUNCTION(cudnnBackendFinalize);
  PPL_FUNCTION(cudnnBackendGetAttribute);
  PPL_FUNCTION(cudnnBackendSetAttribute);
  PPL_FUNCTION(cudnnCreate);
  PPL_FUNCTION(cudnnDestroy);
  PPL_FUNCTION(cudnnGetCudartVersion);
  PPL_FUNCTION(cudnnGetErrorString);
  PPL_FUNCTION(cudnnGetLastErrorString);
  PPL_FUNCTION(cudnnGetVersion);
  PPL_FUNCTION(cudnnSetStream);
};

struct Nccl : Library {
  Nccl();

  // Why a GPU's communicators must run their kernels one at a time; empty if they can overlap.
  std::string why_serial() const;

  PPL_FUNCTION(ncclAllGather);
  PPL_FUNCTION(ncclAllReduce);
  PPL_FUNCTION(ncclCommAbort);
  PPL_FUNCTION(ncclCommDestroy);
  PPL_FUNCTION(ncclCommGetAsyncError);
  PPL_FUNCTION(ncclCommInitRankConfig);
  PPL_FUNCTION(ncclCommSplit);
  PPL_FUNCTION(ncclGetErrorString);
  PPL_FUNCTION(ncclGetLastError);
  PPL_FUNCTION(ncclGetUniqueId);
  PPL_FUNCTION(ncclGetVersion);
  PPL_FUNCTION(ncclGroupEnd);
  PPL_FUNCTION(ncclGroupStart);
  PPL_FUNCTION(ncclRecv);
  PPL_FUNCTION(ncclReduceScatter);
  PPL_FUNCTION(ncclSend);
};

#undef PPL_FUNCTION

// Each opens its library once, or throws MissingLibrary. Any thread may call them.
const CublasLt& cublaslt();
const Cudnn& cudnn();
const Nccl& nccl();

}  // namespace ppl::cuda
