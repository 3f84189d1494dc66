#include "tests/cuda/kernels/test_gpu.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>

#include "kernels/cuda/check.h"
#include "kernels/cuda/partition.h"
#include "kernels/cuda/workspace.h"

namespace ppl::testing {
namespace {

using cuda::check;

constexpr int64_t arena_alignment = 256;
constexpr int64_t page_bytes = 4096;
constexpr std::byte poison{0xff};  // A NaN in both dtypes.

int64_t round_up(int64_t bytes, int64_t unit) { return cuda::divide_up(bytes, unit) * unit; }

// Copies go through one pinned buffer, since a real GPU takes a millisecond to pin memory.
constexpr int64_t staging_bytes = 4 << 20;

std::byte* staging() {
  static void* const memory = [] {
    void* pinned = nullptr;
    check(cudaMallocHost(&pinned, staging_bytes), "cudaMallocHost");
    return pinned;
  }();
  return static_cast<std::byte*>(memory);
}

void finish(cudaStream_t stream) { check(cudaStreamSynchronize(stream), "cudaStreamSynchronize"); }

cudaStream_t start_gpu() {
  check(cudaSetDevice(0), "cudaSetDevice");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  return stream;
}

// Some bytes amid poison, in an allocation of whole pages.
class Guarded {
 public:
  // The bytes begin at a multiple of `unit`.
  Guarded(int64_t size, int64_t unit, Placement placement, cudaStream_t stream)
      : memory_(round_up(size + 2 * arena_alignment, page_bytes), stream), size_(size) {
    if (placement == Placement::odd) start_ = arena_alignment + unit;
    if (placement == Placement::end) start_ = memory_.size() - round_up(size, unit);
    memory_.fill(poison);
  }

  std::byte* data() const { return memory_.data() + start_; }
  int alignment() const { return static_cast<int>(std::gcd(start_, arena_alignment)); }
  void write(const Bytes& bytes) const { memory_.write(start_, bytes); }
  Bytes read() const { return memory_.read(start_, size_); }

  void check_margins(const std::string& name) const {
    const auto check_side = [&](const Bytes& margin, const char* side) {
      if (margin == Bytes(margin.size(), poison)) return;
      throw std::logic_error(std::string("a kernel writes ") + side + name);
    };
    check_side(memory_.read(0, start_), "before ");
    check_side(memory_.read(start_ + size_, memory_.size() - start_ - size_), "past ");
  }

 private:
  GpuMemory memory_;
  int64_t size_;
  int64_t start_ = 0;
};

}  // namespace

GpuMemory::GpuMemory(int64_t bytes, cudaStream_t stream) : size_(bytes), stream_(stream) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "cudaMalloc");
  data_.reset(static_cast<std::byte*>(memory));
}

void GpuMemory::fill(std::byte value) const {
  if (size_ == 0) return;
  check(cudaMemsetAsync(data(), static_cast<int>(value), size_, stream_), "cudaMemsetAsync");
  finish(stream_);
}

void GpuMemory::write(int64_t offset, const Bytes& bytes) const {
  for (int64_t done = 0; done < std::ssize(bytes); done += staging_bytes) {
    const int64_t piece = std::min(staging_bytes, std::ssize(bytes) - done);
    std::memcpy(staging(), &bytes[done], piece);
    check(
        cudaMemcpyAsync(data() + offset + done, staging(), piece, cudaMemcpyHostToDevice, stream_),
        "cudaMemcpyAsync");
    finish(stream_);
  }
}

Bytes GpuMemory::read(int64_t offset, int64_t count) const {
  Bytes bytes(count);
  for (int64_t done = 0; done < count; done += staging_bytes) {
    const int64_t piece = std::min(staging_bytes, count - done);
    check(
        cudaMemcpyAsync(staging(), data() + offset + done, piece, cudaMemcpyDeviceToHost, stream_),
        "cudaMemcpyAsync");
    finish(stream_);
    std::memcpy(&bytes[done], staging(), piece);
  }
  return bytes;
}

TestGpu::TestGpu() : stream_(start_gpu(), cudaStreamDestroy) {}

std::vector<Bytes> TestGpu::launch(const Kernel& kernel, std::vector<Bytes> operands,
                                   const LaunchContext& context,
                                   const std::vector<Placement>& placements) {
  const Preparer prepare = [&](const Kernel& prepared, std::span<const int> alignments) {
    return context_.prepare(prepared, alignments);
  };
  return launch(prepare, cuda::workspace_bytes(kernel), kernel, std::move(operands), context,
                placements);
}

std::vector<Bytes> TestGpu::launch(const Preparer& prepare, int64_t workspace_bytes,
                                   const Kernel& kernel, std::vector<Bytes> operands,
                                   const LaunchContext& context,
                                   const std::vector<Placement>& placements) const {
  std::vector<Guarded> memories;
  std::vector<std::byte*> addresses;
  std::vector<int> alignments;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Guarded& memory =
        memories.emplace_back(std::ssize(operands[i]), size_of(kernel.operands[i].dtype),
                              placements[i % placements.size()], stream());
    memory.write(operands[i]);
    addresses.push_back(memory.data());
    alignments.push_back(memory.alignment());
  }
  const Guarded workspace(workspace_bytes, arena_alignment, Placement::end, stream());

  const cuda::Routine routine = prepare(kernel, alignments);
  routine({addresses, workspace.data(), stream(), context});
  finish(stream());

  workspace.check_margins("its workspace");
  for (size_t i = 0; i < operands.size(); ++i) {
    memories[i].check_margins("operand " + std::to_string(i));
    operands[i] = memories[i].read();
  }
  return operands;
}

}  // namespace ppl::testing
