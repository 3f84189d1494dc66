#include "tests/cuda/products/standin/arithmetic.h"

#include <algorithm>
#include <cstring>

namespace ppl::standin {
namespace {

// A patch of the result is summed in registers.
constexpr int64_t patch_rows = 8;
constexpr int64_t patch_columns = 4;

// The rows of x [rows, k], in strips [k, height] that are padded with zeros.
template <int64_t height>
std::vector<float> strips_of(const MatrixView& x, int64_t rows, int64_t k, Order order) {
  std::vector<float> strips((rows + height - 1) / height * height * k);
  for (int64_t i = 0; i < rows; ++i) {
    float* row = &strips[(i - i % height) * k + i % height];
    for (int64_t p = 0; p < k; ++p) {
      row[(order == Order::ascending ? p : k - 1 - p) * height] =
          load(x.elements, x.dtype, i * x.row_step + p * x.column_step);
    }
  }
  return strips;
}

}  // namespace

std::vector<float> multiply(int64_t m, int64_t n, int64_t k, const MatrixView& a,
                            const MatrixView& b, Order order) {
  using Lanes = float __attribute__((vector_size(patch_rows / 2 * sizeof(float))));
  const std::vector<float> left = strips_of<patch_rows>(a, m, k, order);
  const std::vector<float> right =
      strips_of<patch_columns>({b.elements, b.dtype, b.column_step, b.row_step}, n, k, order);
  std::vector<float> result(m * n);
  for (int64_t j = 0; j < n; j += patch_columns) {
    for (int64_t i = 0; i < m; i += patch_rows) {
      Lanes sums[patch_columns][2] = {};
      for (int64_t p = 0; p < k; ++p) {
        Lanes upper;
        Lanes lower;
        std::memcpy(&upper, &left[i * k + p * patch_rows], sizeof upper);
        std::memcpy(&lower, &left[i * k + p * patch_rows + patch_rows / 2], sizeof lower);
#pragma GCC unroll 4
        for (int64_t c = 0; c < patch_columns; ++c) {
          const float factor = right[j * k + p * patch_columns + c];
          sums[c][0] += upper * factor;
          sums[c][1] += lower * factor;
        }
      }
      for (int64_t c = 0; c < std::min(patch_columns, n - j); ++c) {
        std::memcpy(&result[(j + c) * m + i], sums[c], std::min(patch_rows, m - i) * sizeof(float));
      }
    }
  }
  return result;
}

void spoil(void* workspace, int64_t bytes) {
  const int64_t end_bytes = std::min<int64_t>(bytes, 4096);
  if (end_bytes == 0) return;
  std::memset(workspace, 0xff, end_bytes);
  std::memset(static_cast<std::byte*>(workspace) + bytes - end_bytes, 0xff, end_bytes);
}

bool overlap(const Access& x, const Access& y) {
  const auto gap =
      static_cast<const std::byte*>(y.address) - static_cast<const std::byte*>(x.address);
  return gap < x.bytes && -gap < y.bytes && x.bytes > 0 && y.bytes > 0;
}

}  // namespace ppl::standin
