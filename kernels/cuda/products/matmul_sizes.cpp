#include "kernels/cuda/products/matmul_sizes.h"

namespace ppl::cuda::products {
namespace {

bool is_odd(const Matrix& matrix) {
  return matrix.line_stride * size_of(matrix.dtype) % vector_bytes != 0;
}

// A thin product spends its time on memory anyway, and a small one on launches.
bool repays_staging(int64_t m, int64_t n, int64_t k) {
  return std::min({m, n, k}) >= 32 && m * n >= (int64_t{1} << 23) / k;
}

}  // namespace

// The stride of an axis of extent 1 means nothing, but cuBLASLt checks it.
Matrix matrix_of(const Kernel& kernel, int operand) {
  const Tensor& tensor = kernel.operands[operand];
  const int64_t rows = tensor.shape.end()[-2];
  const int64_t columns = tensor.shape.back();
  const int64_t row_stride = rows == 1 ? columns : tensor.strides.end()[-2];
  const int64_t column_stride = columns == 1 ? 1 : tensor.strides.back();
  const bool by_rows = column_stride == 1 && row_stride >= columns;
  return {{operand}, tensor.dtype, !by_rows, by_rows ? row_stride : column_stride};
}

MatmulSizes::MatmulSizes(const Kernel& kernel, const Budget& budget)
    : m(kernel.operands[0].shape.end()[-2]),
      n(kernel.operands[1].shape.back()),
      k(kernel.operands[0].shape.back()),
      a(matrix_of(kernel, 0)),
      b(matrix_of(kernel, 1)),
      c(matrix_of(kernel, static_cast<int>(kernel.operands.size()) - 1)) {
  Partition partition;
  const int64_t outputs = kernel.operands.back().elements();
  const int64_t whole_columns = std::get<kernel::Matmul>(kernel.operation).whole_columns;
  scratch = BlasScratch::take(partition, std::max(outputs, m * whole_columns), k);

  const auto tile = [&](DType dtype, bool by_columns, int64_t rows, int64_t columns) {
    const int64_t lines = std::min(by_columns ? columns : rows, budget.tile);
    const int64_t stride =
        std::min(round_up(by_columns ? rows : columns, vector_elements), budget.tile);
    return Matrix{partition.take(lines * stride * size_of(dtype)), dtype, by_columns, stride};
  };
  const bool batched = outputs > m * n;
  if (a.dtype == DType::bf16 && !batched && whole_columns == 0 && repays_staging(m, n, k)) {
    if (is_odd(a)) tile_of_a = tile(a.dtype, a.by_columns, m, k);
    if (is_odd(b)) tile_of_b = tile(b.dtype, b.by_columns, k, n);
    // Partial sums stay in fp32 and apart from c, so that c is rounded, or added to, only once.
    const bool in_parts = cut_into_tiles(k, budget).size() > 1;
    if (is_odd(c) || (is_staged() && in_parts)) {
      tile_of_c = tile(in_parts ? DType::f32 : c.dtype, false, m, n);
    }
  }
  bytes = partition.bytes();
}

std::vector<Range> cut_into_tiles(int64_t extent, const Budget& budget) {
  const int64_t whole = extent - extent % vector_elements;
  std::vector<Range> tiles;
  for (int64_t start = 0; start < whole; start += budget.tile) {
    tiles.push_back({start, std::min(budget.tile, whole - start)});
  }
  if (whole < extent) tiles.push_back({whole, extent - whole});
  return tiles;
}

}  // namespace ppl::cuda::products
