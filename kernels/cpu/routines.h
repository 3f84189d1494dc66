#pragma once

// How each operation becomes a Routine, and what the files that do so share.

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/pointer.h"

namespace ppl::cpu {

using Operands = std::vector<Tensor>;

// matmul.cpp
Routine routine(const kernel::Matmul& op, const Operands& operands);
int64_t workspace(const kernel::Matmul& op, const Operands& operands, int threads);

// grouped_matmul.cpp
Routine routine(const kernel::GroupedMatmul& op, const Operands& operands);
Routine routine(const kernel::GroupedMatmulGrad& op, const Operands& operands);
int64_t workspace(const kernel::GroupedMatmul& op, const Operands& operands, int threads);
int64_t workspace(const kernel::GroupedMatmulGrad& op, const Operands& operands, int threads);

// routing.cpp
Routine routine(const kernel::GroupRows& op, const Operands& operands);
Routine routine(const kernel::Dispatch& op, const Operands& operands);
Routine routine(const kernel::Combine& op, const Operands& operands);
Routine routine(const kernel::GateGrad& op, const Operands& operands);

// attention.cpp
Routine routine(const kernel::Attention& op, const Operands& operands);
Routine routine(const kernel::AttentionGrad& op, const Operands& operands);
int64_t workspace(const kernel::Attention& op, const Operands& operands, int threads);
int64_t workspace(const kernel::AttentionGrad& op, const Operands& operands, int threads);

// map.cpp
Routine routine(const kernel::Map& op, const Operands& operands);

// copies.cpp
Routine routine(const kernel::Concat& op, const Operands& operands);
Routine routine(const kernel::Reslice& op, const Operands& operands);

// indexing.cpp
Routine routine(const kernel::TopK& op, const Operands& operands);
Routine routine(const kernel::Take& op, const Operands& operands);
Routine routine(const kernel::TakeGrad& op, const Operands& operands);

// rowwise.cpp
Routine routine(const kernel::Softmax& op, const Operands& operands);
Routine routine(const kernel::SoftmaxGrad& op, const Operands& operands);
Routine routine(const kernel::LogSumExp& op, const Operands& operands);
Routine routine(const kernel::CrossEntropy& op, const Operands& operands);
Routine routine(const kernel::CrossEntropyGrad& op, const Operands& operands);
Routine routine(const kernel::Norm& op, const Operands& operands);
Routine routine(const kernel::Embedding& op, const Operands& operands);
Routine routine(const kernel::Rope& op, const Operands& operands);
int64_t workspace(const kernel::Softmax& op, const Operands& operands, int threads);

// sums.cpp
Routine routine(const kernel::Sum& op, const Operands& operands);
Routine routine(const kernel::NormGrad& op, const Operands& operands);
Routine routine(const kernel::EmbeddingGrad& op, const Operands& operands);
int64_t workspace(const kernel::NormGrad& op, const Operands& operands, int threads);

// generators.cpp
Routine routine(const kernel::RopeTable& op, const Operands& operands);
Routine routine(const kernel::RandomNormal& op, const Operands& operands);

// optimizer.cpp
Routine routine(const kernel::SumSquares& op, const Operands& operands);
Routine routine(const kernel::GradientNorm& op, const Operands& operands);
Routine routine(const kernel::AdamW& op, const Operands& operands);

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// The least work that is worth handing to another thread, in elements read or written.
inline constexpr int64_t task_elements = 1 << 15;

// Calls body(begin, end, worker) on ranges that cover [0, count), where one item is worth
// `item_elements`. The ranges depend on those two numbers alone.
template <class Body>
void for_ranges(Workers& workers, int64_t count, int64_t item_elements, const Body& body) {
  const int64_t length = divide_up(task_elements, item_elements);
  workers.run(divide_up(count, length), [&](int64_t task, int worker) {
    body(task * length, std::min(count, (task + 1) * length), worker);
  });
}

// Joins a launch's addresses to the operands' dtypes.
class Dtypes {
 public:
  explicit Dtypes(const Operands& operands) {
    std::ranges::transform(operands, dtypes_.begin(), &Tensor::dtype);
  }

  Pointer operator()(const Launch& launch, size_t operand) const {
    return {launch.operands[operand], dtypes_[operand]};
  }

 private:
  std::array<DType, max_operands> dtypes_{};
};

// Lays out one worker's share of the workspace.
class Scratch {
 public:
  struct Buffer {
    int64_t offset = 0;
    DType dtype = DType::f32;

    Pointer in(std::byte* share) const { return {share + offset, dtype}; }
  };

  Buffer take(int64_t elements, DType dtype = DType::f32) {
    const Buffer buffer{bytes_, dtype};
    bytes_ += round_up(elements * size_of(dtype), 64);
    return buffer;
  }

  int64_t bytes(int threads) const { return bytes_ * threads; }
  std::byte* share(const Launch& launch, int worker) const {
    return launch.workspace + bytes(worker);
  }

 private:
  int64_t bytes_ = 0;
};

}  // namespace ppl::cpu
