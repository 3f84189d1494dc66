#include "kernels/cuda/products/matmul.h"

#include <array>

#include "kernels/cuda/products/copy_tile.h"
#include "kernels/cuda/products/matmul_sizes.h"
#include "kernels/cuda/routines.h"
#include "kernels/map.h"

namespace ppl::cuda::products {
namespace {

// A leading axis, with its strides in a, b and c.
struct Axis {
  int64_t extent = 1;
  std::array<int64_t, 3> strides{};
};

// As few axes as the strides allow, and at least one. The longest is last.
std::vector<Axis> leading_axes(const std::vector<Tensor>& operands) {
  std::vector<Axis> axes;
  for (size_t i = 0; i + 2 < operands[0].shape.size(); ++i) {
    const Axis axis{operands[0].shape[i],
                    {operands[0].strides[i], operands[1].strides[i], operands.back().strides[i]}};
    if (axis.extent == 1) continue;
    const auto follows_on = [&](int64_t outer, int64_t inner) {
      return outer == inner * axis.extent;
    };
    if (!axes.empty() && std::ranges::equal(axes.back().strides, axis.strides, follows_on)) {
      axes.back() = {axes.back().extent * axis.extent, axis.strides};
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.emplace_back();
  std::ranges::stable_sort(axes, {}, &Axis::extent);
  return axes;
}

Gemm advanced(Gemm gemm, const Axis& axis, int64_t count) {
  for (size_t i = 0; Matrix * matrix : {&gemm.a, &gemm.b, &gemm.c}) {
    matrix->place.offset += count * axis.strides[i++] * size_of(matrix->dtype);
  }
  return gemm;
}

// cuBLASLt takes one axis as its batch, and each index of the others is a call.
void list_batches(Gemm gemm, std::span<const Axis> axes, std::vector<Gemm>& batches) {
  const Axis& axis = axes.front();
  if (axes.size() > 1) {
    for (int64_t i = 0; i < axis.extent; ++i) {
      list_batches(advanced(gemm, axis, i), axes.subspan(1), batches);
    }
    return;
  }
  gemm.a.batch_stride = axis.strides[0];
  gemm.b.batch_stride = axis.strides[1];
  gemm.c.batch_stride = axis.strides[2];
  for (int64_t i = 0; i < axis.extent; i += max_batch) {
    gemm.batch = static_cast<int32_t>(std::min<int64_t>(max_batch, axis.extent - i));
    batches.push_back(advanced(gemm, axis, i));
  }
}

class Matmul {
 public:
  Matmul(Blas& blas, const Kernel& kernel, std::span<const int> alignments, const Budget& budget,
         const Report& report)
      : blas_(blas),
        alignments_(alignments),
        sizes_(kernel, budget),
        op_(std::get<kernel::Matmul>(kernel.operation)) {
    const Gemm gemm{.m = sizes_.m,
                    .n = sizes_.n,
                    .k = sizes_.k,
                    .a = sizes_.a,
                    .b = sizes_.b,
                    .c = sizes_.c,
                    .accumulate = op_.accumulate,
                    .whole_columns = op_.whole_columns};
    const bool has_epilogue = op_.epilogue != kernel::Epilogue::none;
    if (sizes_.is_staged()) {
      const std::vector<Range> depths = cut_into_tiles(sizes_.k, budget);
      for (const Range& rows : cut_into_tiles(sizes_.m, budget)) {
        for (const Range& columns : cut_into_tiles(sizes_.n, budget)) tile(rows, columns, depths);
      }
    } else if (has_epilogue && try_with_epilogue(gemm, report)) {
      return;
    } else {
      std::vector<Gemm> batches;
      list_batches(gemm, leading_axes(kernel.operands), batches);
      for (const Gemm& batch : batches) multiply(batch);
    }
    if (has_epilogue) finish_apart(kernel.operands);
  }

  Steps take() { return std::move(steps_); }

 private:
  void multiply(const Gemm& gemm) {
    steps_.push_back(blas_.prepare(gemm, sizes_.scratch, alignments_));
  }

  bool try_with_epilogue(Gemm gemm, const Report& report) {
    gemm.epilogue = op_.epilogue;
    gemm.epilogue_input = {2};
    try {
      multiply(gemm);
      return true;
    } catch (const NoAlgorithm& reason) {
      report(std::string("a product's epilogue takes a kernel of its own: ") + reason.what());
      return false;
    }
  }

  // Runs the epilogue over the stored product, in place.
  void finish_apart(const std::vector<Tensor>& operands) {
    const Tensor& c = operands.back();
    const bool is_bias = op_.epilogue == kernel::Epilogue::bias;
    const kernel::Map map = is_bias ? kernel::binary(kernel::Arithmetic::add)
                                    : kernel::unary_grad(kernel::Function::gelu_tanh);
    const Tensor input{c.dtype, c.shape, {is_bias ? 0 : sizes_.n, 1}};
    const std::array aligned{alignments_[3], alignments_[2], alignments_[3]};
    steps_.emplace_back([finish = routine(map, {c, input, c}, aligned)](const Launch& launch) {
      const std::array addresses{launch.operands[3], launch.operands[2], launch.operands[3]};
      finish({addresses, nullptr, launch.stream});
    });
  }

  // Returns where cuBLASLt is to read this part of an input.
  Matrix stage(const Matrix& whole, const std::optional<Matrix>& tile, Range rows, Range columns) {
    const Matrix part = whole.from(rows.start, columns.start);
    if (!tile) return part;
    steps_.push_back(copy_tile(*tile, part, rows.size, columns.size, false));
    return *tile;
  }

  void tile(Range rows, Range columns, const std::vector<Range>& depths) {
    const Matrix c = sizes_.c.from(rows.start, columns.start);
    const std::optional<Matrix>& sum = sizes_.tile_of_c;
    for (const Range& depth : depths) {
      const Matrix a = stage(sizes_.a, sizes_.tile_of_a, rows, depth);
      const Matrix b = stage(sizes_.b, sizes_.tile_of_b, depth, columns);
      const bool adds = sum ? depth.start > 0 : op_.accumulate;
      multiply({rows.size, columns.size, depth.size, a, b, sum.value_or(c), 1, adds});
    }
    if (sum) steps_.push_back(copy_tile(c, *sum, rows.size, columns.size, op_.accumulate));
  }

  Blas& blas_;
  std::span<const int> alignments_;
  MatmulSizes sizes_;
  kernel::Matmul op_;
  Steps steps_;
};

}  // namespace

Routine prepare_matmul(Blas& blas, const Kernel& kernel, std::span<const int> alignments,
                       const Budget& budget, const Report& report) {
  return in_order(Matmul(blas, kernel, alignments, budget, report).take());
}

}  // namespace ppl::cuda::products
