#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "kernels/cuda/libraries.h"
#include "kernels/cuda/products/cudnn_graph.h"

namespace ppl::cuda::products {

// cuDNN can't compute something, which is no fault. The message is one line, and says why.
struct Unsupported : std::runtime_error {
  using runtime_error::runtime_error;
};

// cuDNN on the current GPU.
class CudnnHandle {
 public:
  explicit CudnnHandle(const Cudnn& library);

  const Cudnn& library() const { return library_; }
  cudnnHandle_t get() const { return handle_.get(); }

 private:
  const Cudnn& library_;
  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle_;
};

// One of the engines that cuDNN has for a graph, and its settings.
struct CudnnEngine {
  int64_t index;
  std::vector<std::pair<cudnnBackendKnobType_t, int64_t>> knobs;
};

// A graph, compiled by the engine that is asked for, or else by the first that cuDNN suggests and
// that works. None is timed.
class CudnnPlan {
 public:
  // Takes about a second. Throws Unsupported if no engine will do with so much scratch.
  CudnnPlan(const CudnnHandle& handle, const CudnnGraph& graph,
            const std::optional<CudnnEngine>& engine, int64_t scratch_bytes);

  // `addresses` are those of the values that have storage, in order, and aligned to 16 bytes.
  void execute(std::span<const void* const> addresses, void* scratch, cudaStream_t stream) const;

 private:
  const CudnnHandle& handle_;
  std::vector<int64_t> stored_ids_;
  std::vector<std::shared_ptr<void>> descriptors_;  // All that it was made from, and last itself.
};

}  // namespace ppl::cuda::products
