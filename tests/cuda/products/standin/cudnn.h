#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>

namespace ppl::standin {

// How the stand-in of cuDNN answers the calling thread. A test may change it.
struct CudnnRelease {
  size_t version = CUDNN_VERSION;
  int capability = 90;  // Of the GPU that it plans for.
  int engines = 2;      // For each graph. The first never compiles.
  int64_t extra_workspace_bytes = 0;
};

CudnnRelease& cudnn_release();

}  // namespace ppl::standin
