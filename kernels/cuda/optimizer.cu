// The gradients' squares, and the update of the weights. Each kernel takes several tensors.

#include <cmath>

#include "kernels/cuda/rows.cuh"
#include "kernels/optimizer.h"

namespace ppl::cuda {
namespace {

// 16 bytes of fp32, so that a warp's loads and stores have no gaps.
constexpr int quad = 4;

// A grid's blocks, shared out among some tensors.
template <class Each>
struct Several {
  Each tensors[kernel::most_weights]{};
  int64_t starts[kernel::most_weights + 1]{};  // Of each one's blocks, and last their count.
  int count = 0;

  void add(const Each& tensor, int64_t blocks) {
    tensors[count] = tensor;
    starts[count + 1] = starts[count] + blocks;
    ++count;
  }

  Grid grid() const { return {starts[count], block_size}; }

  // This block's tensor, and its index among that one's blocks.
  __device__ Each own(int64_t& block) const {
    Each tensor = tensors[0];
    block = blockIdx.x;
#pragma unroll
    for (int i = 1; i < kernel::most_weights; ++i) {
      if (i >= count || blockIdx.x < starts[i]) continue;
      tensor = tensors[i];
      block = blockIdx.x - starts[i];
    }
    return tensor;
  }
};

struct Squared {
  Rows segments;
  std::byte* x;
  double* segment_sums;
  float* sum;
};

// A pack is added up in fp32, and all else in fp64.
__global__ void __launch_bounds__(block_size) square_segments(Several<Squared> all) {
  int64_t segment = 0;
  const Squared own = all.own(segment);
  const Team team(own.segments, segment);
  double sum = 0;
  team.walk([&](int64_t /*i*/, const auto& xs) { sum += dot(xs, xs); }, Floats{own.x});
  sum = team.sum(sum);
  if (team.is_leader()) own.segment_sums[segment] = sum;
}

// Each tensor has one block.
__global__ void __launch_bounds__(block_size) join_squares(Several<Squared> all, float factor) {
  int64_t block = 0;
  const Squared own = all.own(block);
  const Team team(own.segments, 0);
  double sum = 0;
  for (int64_t i = threadIdx.x; i < own.segments.segments; i += block_size)
    sum += own.segment_sums[i];
  sum = team.sum(sum);
  if (team.is_leader()) *own.sum = factor * static_cast<float>(sum);
}

struct Updated {
  int64_t n;
  const float* factors;
  std::byte *gradient, *weight, *mean, *variance;
  std::byte* copy;  // It may be null.
};

__global__ void __launch_bounds__(block_size)
    adamw(kernel::AdamW op, const float* scale, Several<Updated> all) {
  int64_t block = 0;
  const auto [n, factors, gradient, weight, mean, variance, copy] = all.own(block);
  const int64_t i = (block * block_size + threadIdx.x) * quad;
  if (i >= n) return;
  const int count = pack_count<quad>(i, n);
  const Pack<quad> g = Floats{gradient}.load<quad>(i, count);
  Pack<quad> w = Floats{weight}.load<quad>(i, count);
  Pack<quad> m = Floats{mean}.load<quad>(i, count);
  Pack<quad> v = Floats{variance}.load<quad>(i, count);
  const float clip = *scale;
  const AdamWFactors by(op, factors);
  Floats{gradient}.store(i, Pack<quad>{}, count);
  if (!(clip >= 0)) return;

#pragma unroll
  for (int k = 0; k < quad; ++k) {
    const float clipped = g[k] * clip;
    m.items[k] = fmaf(by.mean_rate, clipped - m[k], m[k]);
    v.items[k] = fmaf(by.variance_rate * clipped, clipped, by.beta2 * v[k]);
    const float deviation = fmaf(sqrtf(v[k]), by.root_correction, by.eps);
    w.items[k] = fmaf(-by.step_size, m[k] / deviation, w[k] * by.decay);
  }
  Floats{weight}.store(i, w, count);
  Floats{mean}.store(i, m, count);
  Floats{variance}.store(i, v, count);
  if (copy) Floats{copy, DType::bf16}.store(i, w, count);
}

}  // namespace

Routine routine(const kernel::SumSquares& op, const Operands& operands, Alignments /*alignments*/) {
  return [op, operands, count = operands.size() / 2](const Launch& call) {
    Several<Squared> segments;
    Several<Squared> tensors;
    for (size_t i = 0; i < count; ++i) {
      Rows rows = Rows::segmented(1, operands[i].elements());
      rows.team_size = block_size;
      const Squared own{rows, call.operands[i],
                        reinterpret_cast<double*>(call.workspace) + segments.grid().blocks,
                        operand<float>(call, count + i)};
      segments.add(own, rows.segments);
      tensors.add(own, 1);
    }
    launch<square_segments>(segments.grid(), call.stream, segments);
    launch<join_squares>(tensors.grid(), call.stream, tensors, op.factor);
  };
}

Routine routine(const kernel::AdamW& op, const Operands& operands, Alignments /*alignments*/) {
  return [op, operands](const Launch& call) {
    Several<Updated> all;
    for (int weight = 0; weight < op.weights; ++weight) {
      const AdamWOperands at(op, operands.size(), weight);
      const int64_t n = operands[at.gradient].elements();
      const auto own = call.operands.subspan(at.gradient);
      all.add({n, operand<float>(call, at.factors), own[0], own[1], own[2], own[3],
               at.copies ? own[4] : nullptr},
              divide_up(n, int64_t{quad} * block_size));
    }
    launch<adamw>(all.grid(), call.stream, op, operand<float>(call, 0), all);
  };
}

}  // namespace ppl::cuda
