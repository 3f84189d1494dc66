#pragma once

// Launches kernels for tests. It calls only the CUDA runtime, so GPU 0 may be real or the stand-in.

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/cuda/cuda.h"
#include "tests/kernels/cases.h"

namespace ppl::testing {

// Where an operand lies in its allocation. The stand-in has a guard page on either side of that, so
// reading past the operand is a fault too.
enum class Placement : uint8_t {
  start,  // Aligned to 256 bytes.
  odd,    // One element past such an address.
  end,    // Aligned as its size happens to be.
};

// Makes a routine, as Context::prepare does.
using Preparer = std::function<cuda::Routine(const Kernel&, std::span<const int> alignments)>;

// Bytes on the GPU. Each call waits for the stream.
class GpuMemory {
 public:
  GpuMemory(int64_t bytes, cudaStream_t stream);

  std::byte* data() const { return data_.get(); }
  int64_t size() const { return size_; }

  void fill(std::byte value) const;
  void write(int64_t offset, const Bytes& bytes) const;
  Bytes read(int64_t offset, int64_t count) const;

 private:
  std::unique_ptr<std::byte, cudaError_t (*)(void*)> data_{nullptr, cudaFree};
  int64_t size_;
  cudaStream_t stream_;
};

class TestGpu {
 public:
  TestGpu();

  cudaStream_t stream() const { return stream_.get(); }
  cuda::Context& context() { return context_; }

  // Returns the operands as the launch leaves them, and throws if it wrote beside one, or beside
  // its workspace, which starts as NaNs. `placements` repeats if there are more operands.
  std::vector<Bytes> launch(const Kernel& kernel, std::vector<Bytes> operands,
                            const LaunchContext& context = {},
                            const std::vector<Placement>& placements = {Placement::start});

  // The same, by a routine of the caller's.
  std::vector<Bytes> launch(const Preparer& prepare, int64_t workspace_bytes, const Kernel& kernel,
                            std::vector<Bytes> operands, const LaunchContext& context = {},
                            const std::vector<Placement>& placements = {Placement::start}) const;

 private:
  std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> stream_;
  cuda::Context context_;
};

}  // namespace ppl::testing
