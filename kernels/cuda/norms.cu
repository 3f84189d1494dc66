// LayerNorm and RMSNorm.

#include <cmath>

#include "kernels/cuda/rows.cuh"

namespace ppl::cuda {
namespace {

using kernel::Normalization;

// What a norm subtracts from a row, and then multiplies it by.
struct RowStatistics {
  float mean;
  float scale;
};

template <class X>
__device__ auto shifted(const X& xs, float mean) {
  return each([&](float x) { return x - mean; }, xs);
}

template <class X>
__device__ auto normalized(const X& xs, RowStatistics row) {
  return each([&](float x) { return (x - row.mean) * row.scale; }, xs);
}

template <class X, class Y>
__device__ auto times(const X& xs, const Y& ys) {
  return each([](float x, float y) { return x * y; }, xs, ys);
}

__device__ float mean_over(const Team& team, const Rows& rows, float own_sum) {
  return team.sum(own_sum) / static_cast<float>(rows.length);
}

// The variance takes a pass of its own: the mean square less the squared mean would cancel.
template <class P>
__device__ RowStatistics measure(const Team& team, const Rows& rows, Normalization by, P x) {
  float mean = 0;
  if (by.centered) {
    team.walk([&](int64_t /*i*/, const auto& xs) { mean += sum_of(xs); }, x);
    mean = mean_over(team, rows, mean);
  }
  float squares = 0;
  team.walk(
      [&](int64_t /*i*/, const auto& xs) {
        const auto deviations = shifted(xs, mean);
        squares += dot(deviations, deviations);
      },
      x);
  return {mean, rsqrtf(mean_over(team, rows, squares) + by.eps)};
}

template <class P>
__global__ void __launch_bounds__(block_size)
    normalize(Rows rows, kernel::Norm op, P x, P weight, P bias, P addend, P y, P sum) {
  const Normalization by = op.by;
  const Team team(rows);
  if (op.adds) {  // Each thread reads back only what it has stored.
    team.walk(
        [&](int64_t i, const auto& xs, const auto& others) { sum.store(i, plus(xs, others)); }, x,
        addend);
    x = sum;
  }
  const RowStatistics row = measure(team, rows, by, x);
  team.walk(
      [&](int64_t i, const auto& xs) {
        const auto units = normalized(xs, row);
        const auto weights = load_like(xs, weight, i - team.begin());
        y.store(i, by.centered ? each([](float u, float w, float b) { return fmaf(u, w, b); },
                                      units, weights, load_like(xs, bias, i - team.begin()))
                               : times(units, weights));
      },
      x);
}

// With u the normalized x, and g = dy * weight: dx = (g - mean(g) - u * mean(g * u)) * scale.
// RMSNorm has no mean(g). The row's dy * u and dy are added to `sums`, one after the other.
template <class P>
__device__ void differentiate_row(const Team& team, const Rows& rows, const kernel::NormGrad& op,
                                  P dy, P x, P weight, P addend, P dx, Floats sums) {
  const auto weighted = [&](int64_t i, const auto& dys) {
    return times(dys, load_like(dys, weight, i - team.begin()));
  };

  float mean = 0;
  float mean_g = 0;
  if (op.by.centered) {
    team.walk(
        [&](int64_t i, const auto& dys, const auto& xs) {
          mean += sum_of(xs);
          mean_g += sum_of(weighted(i, dys));
        },
        dy, x);
    mean = mean_over(team, rows, mean);
    mean_g = mean_over(team, rows, mean_g);
  }

  float squares = 0;
  float along = 0;
  team.walk(
      [&](int64_t i, const auto& dys, const auto& xs) {
        const auto deviations = shifted(xs, mean);
        squares += dot(deviations, deviations);
        along += dot(weighted(i, dys), deviations);
      },
      dy, x);
  const RowStatistics row{mean, rsqrtf(mean_over(team, rows, squares) + op.by.eps)};
  along = mean_over(team, rows, along) * row.scale;

  team.walk(
      [&](int64_t i, const auto& dys, const auto& xs, const auto& addends) {
        const auto units = normalized(xs, row);
        const auto gradient = [&](float g, float u, float other) {
          const float own = fmaf(-u, along, g - mean_g) * row.scale;
          return op.adds ? dx.round(own) + other : own;
        };
        if (op.of_input) dx.store(i, each(gradient, weighted(i, dys), units, addends));
        int64_t column = i - team.begin();
        if (op.of_weight) {
          sums.store(column,
                     each([](float slope, float u, float sum) { return fmaf(slope, u, sum); }, dys,
                          units, load_like(dys, sums, column)));
          column += rows.length;
        }
        if (op.of_bias) sums.store(column, plus(load_like(dys, sums, column), dys));
      },
      dy, x, addend);
}

// Each team has sums of its own, in shared memory. They outgrow that only in a block of one team,
// which then adds straight into the block's sums. Asking for only two blocks on an SM keeps ptxas
// from spilling to fit more.
template <class P>
__global__ void __launch_bounds__(block_size, 2)
    norm_grad(Rows rows, RowBlocks run, kernel::NormGrad op, P dy, P x, P weight, P addend, P dx,
              float* block_sums) {
  constexpr int shared_floats = 8192;
  __shared__ Vector<float, shared_floats> shared;
  float* const result = block_sums + blockIdx.x * run.width;
  const bool fits = run.teams * run.width <= shared_floats;
  float* const sums = fits ? shared.items : result;
  for (int64_t i = threadIdx.x; i < run.teams * run.width; i += blockDim.x) sums[i] = 0;

  const int own = static_cast<int>(threadIdx.x) / rows.team_size;
  const Floats own_sums{reinterpret_cast<std::byte*>(sums + own * run.width)};
#pragma unroll 1
  for (int64_t row = own; row < run.block_rows; row += run.teams) {
    __syncthreads();  // Where rows have an odd length, a column changes its thread.
    differentiate_row(Team(rows, blockIdx.x * run.block_rows + row), rows, op, dy, x, weight,
                      addend, dx, own_sums);
  }
  if (!fits) return;
  __syncthreads();
  for (int64_t i = threadIdx.x; i < run.width; i += blockDim.x) {
    float sum = sums[i];
#pragma unroll 1
    for (int team = 1; team < run.teams; ++team) sum += sums[team * run.width + i];
    result[i] = sum;
  }
}

// A block takes a warp's worth of columns, and each of its warps some of the blocks' sums.
__global__ void __launch_bounds__(block_size)
    join_blocks(RowBlocks run, const float* block_sums, int64_t d, bool accumulate, Floats first,
                Floats second) {
  constexpr int warps = block_size / warp_size;
  const int64_t column = int64_t{blockIdx.x} * warp_size + threadIdx.x % warp_size;
  const int64_t blocks = column < run.width ? run.blocks : 0;
  float sum = 0;
#pragma unroll 16
  for (int64_t block = threadIdx.x / warp_size; block < blocks; block += warps)
    sum += block_sums[block * run.width + column];

  __shared__ float of_thread[block_size];
  of_thread[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= warp_size || column >= run.width) return;
  for (int warp = 1; warp < warps; ++warp) sum += of_thread[warp * warp_size + threadIdx.x];
  const Floats y = column < d ? first : second;
  y.set(column % d, accumulate ? y.get(column % d) + sum : sum);
}

}  // namespace

// A weight's packs are aligned only if every row begins with a whole one. In both routines, an
// operand that is absent gets another's address, and is ignored.
Routine routine(const kernel::Norm& op, const Operands& operands, Alignments alignments) {
  const Rows rows = Rows::whole(operands[0]);
  const Pointers at(operands, alignments);
  const bool packed = at.all_packed() && rows.length % pack_size == 0;
  const size_t y = operands.size() - (op.adds ? 2 : 1);
  return [=, last = operands.size() - 1](const Launch& call) {
    launch_either<normalize<PackedBf16>, normalize<Floats>>(
        packed, grid_for(rows), call.stream, rows, op, at(call, 0), at(call, 1), at(call, 2),
        at(call, y - 1), at(call, y), at(call, last));
  };
}

Routine routine(const kernel::NormGrad& op, const Operands& operands, Alignments alignments) {
  const Rows rows = Rows::whole(operands[0]);
  const RowBlocks run(rows, op.sums());
  const Pointers at(operands, alignments);
  const size_t first_sum = operands.size() - op.sums();
  bool packed = rows.length % pack_size == 0;
  for (size_t i = 0; i < first_sum; ++i) packed = packed && at.packed(i);
  return [=, last = operands.size() - 1](const Launch& call) {
    auto* block_sums = reinterpret_cast<float*>(call.workspace);
    launch_either<norm_grad<PackedBf16>, norm_grad<Floats>>(
        packed, {run.blocks, run.teams * rows.team_size}, call.stream, rows, run, op, at(call, 0),
        at(call, 1), at(call, 2), at(call, op.adds ? 3 : 0), at(call, first_sum - 1), block_sums);
    if (run.width == 0) return;
    launch<join_blocks>({divide_up(run.width, warp_size), block_size}, call.stream, run, block_sums,
                        rows.length, op.accumulate, at(call, first_sum), at(call, last));
  };
}

}  // namespace ppl::cuda
