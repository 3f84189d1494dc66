#include "kernels/cuda/products/grouped_matmul.h"

#include <algorithm>

#include "kernels/cuda/check.h"
#include "kernels/cuda/products/matmul_sizes.h"

namespace ppl::cuda::products {
namespace {

// The algorithm is chosen for a group of this size, and serves all. It is odd and not tiny, so that
// cuBLASLt counts on no multiple, and takes the product for no vector's.
int64_t typical_rows(int64_t usual_rows, int64_t groups) {
  return std::max<int64_t>(usual_rows / groups, 32) | 1;
}

void clear(std::byte* to, int64_t bytes, const Launch& launch) {
  if (bytes > 0) check(cudaMemsetAsync(to, 0, bytes, launch.stream), "clearing a product's result");
}

Matrix dense_rows(const Kernel& kernel, int operand) {
  const Tensor& tensor = kernel.operands[operand];
  return {{operand}, tensor.dtype, false, tensor.shape.back()};
}

Routine prepare_forward(Blas& blas, const Kernel& kernel, std::span<const int> alignments) {
  const Tensor& b = kernel.operands[1];
  const int64_t groups = b.shape[0];
  Gemm gemm{.m = typical_rows(std::get<kernel::GroupedMatmul>(kernel.operation).usual_rows, groups),
            .n = b.shape[2],
            .k = b.shape[1],
            .a = dense_rows(kernel, 0),
            .b = matrix_of(kernel, 1),
            .c = dense_rows(kernel, 2)};
  gemm.b.batch_stride = b.strides[0];
  return [multiply = blas.prepare_resizable(gemm, grouped_scratch, alignments), gemm, groups,
          window = kernel.operands[0].shape[0]](const Launch& launch) {
    const RowGroups& sizes = launch.context.groups;
    for (int64_t group = 0; group < groups; ++group) {
      Gemm own = gemm;
      own.m = sizes.size(group, window);
      own.a = gemm.a.from(sizes.start(group, window), 0);
      own.b.place.offset = group * gemm.b.batch_stride * size_of(gemm.b.dtype);
      own.c = gemm.c.from(sizes.start(group, window), 0);
      if (own.m > 0) multiply(launch, own);
    }
    const int64_t end = sizes.start(groups, window);
    const int64_t row_bytes = gemm.n * size_of(gemm.c.dtype);
    clear(launch.operands[2] + end * row_bytes, (window - end) * row_bytes, launch);
  };
}

Routine prepare_gradient(Blas& blas, const Kernel& kernel, std::span<const int> alignments) {
  const auto& op = std::get<kernel::GroupedMatmulGrad>(kernel.operation);
  const Shape& c = kernel.operands[2].shape;
  const Gemm gemm{.m = c[1],
                  .n = c[2],
                  .k = typical_rows(op.usual_rows, c[0]),
                  .a = dense_rows(kernel, 0).transposed(),
                  .b = dense_rows(kernel, 1),
                  .c = dense_rows(kernel, 2),
                  .accumulate = op.accumulate};
  return [multiply = blas.prepare_resizable(gemm, grouped_scratch, alignments), gemm, groups = c[0],
          window = kernel.operands[0].shape[0]](const Launch& launch) {
    const RowGroups& sizes = launch.context.groups;
    for (int64_t group = 0; group < groups; ++group) {
      Gemm own = gemm;
      own.k = sizes.size(group, window);
      own.a = gemm.a.from(0, sizes.start(group, window));
      own.b = gemm.b.from(sizes.start(group, window), 0);
      own.c = gemm.c.from(group * gemm.m, 0);
      if (own.k > 0) {
        multiply(launch, own);
      } else if (!gemm.accumulate) {
        clear(launch.operands[2] + own.c.place.offset, gemm.m * gemm.n * size_of(gemm.c.dtype),
              launch);
      }
    }
  };
}

}  // namespace

Routine prepare_grouped_matmul(Blas& blas, const Kernel& kernel, std::span<const int> alignments) {
  return std::holds_alternative<kernel::GroupedMatmul>(kernel.operation)
             ? prepare_forward(blas, kernel, alignments)
             : prepare_gradient(blas, kernel, alignments);
}

}  // namespace ppl::cuda::products
