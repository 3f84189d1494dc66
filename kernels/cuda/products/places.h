#pragma once

// Where things lie, said before a launch's addresses are known.

#include <algorithm>
#include <cstdint>

#include "kernels/tensor.h"

namespace ppl::cuda::products {

// Tensor cores want addresses and strides to be multiples of this many bytes, and gain no more
// from more.
inline constexpr int vector_bytes = 16;
inline constexpr int64_t vector_elements = vector_bytes / size_of(DType::bf16);

// A grid's third axis, along which cuBLASLt lays a batch, ends here.
inline constexpr int32_t max_batch = 65535;

constexpr int64_t round_up(int64_t n, int64_t step) { return (n + step - 1) / step * step; }

constexpr int64_t largest_divisor(int64_t n, int64_t limit) {
  int64_t divisor = std::clamp<int64_t>(limit, 1, n);
  while (n % divisor != 0) --divisor;
  return divisor;
}

struct Range {
  int64_t start;
  int64_t size;
};

// Some bytes into one of a launch's operands, or into its workspace.
struct Place {
  static constexpr int workspace = -1;

  int operand = workspace;
  int64_t offset = 0;

  Place operator+(int64_t bytes) const { return {operand, offset + bytes}; }
};

// Hands out a workspace's parts, each aligned as the workspace is.
class Partition {
 public:
  Place take(int64_t bytes) {
    const Place start{.offset = bytes_};
    bytes_ += round_up(bytes, 256);
    return start;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// A batch of matrices, each made of contiguous lines. Strides are in elements.
struct Matrix {
  Place place;
  DType dtype = DType::f32;
  bool by_columns = false;  // Whether its lines are its columns, or its rows.
  int64_t line_stride = 0;
  int64_t batch_stride = 0;

  Matrix transposed() const { return {place, dtype, !by_columns, line_stride, batch_stride}; }

  // The part that starts at this element.
  Matrix from(int64_t row, int64_t column) const {
    const int64_t skipped = by_columns ? column * line_stride + row : row * line_stride + column;
    return {place + skipped * size_of(dtype), dtype, by_columns, line_stride, batch_stride};
  }
};

// cuBLASLt's own scratch.
struct BlasScratch {
  Place place;
  int64_t bytes = 0;

  // NVIDIA recommends 32 MiB for Hopper. A small product has no use for it, and any amount works,
  // since the algorithm is chosen to fit.
  static BlasScratch take(Partition& partition, int64_t outputs, int64_t depth) {
    const double wanted = static_cast<double>(outputs) * static_cast<double>(depth) / 8;
    const int64_t bytes = round_up(static_cast<int64_t>(std::clamp(wanted, 0x1p10, 0x1p25)), 256);
    return {partition.take(bytes), bytes};
  }
};

}  // namespace ppl::cuda::products
