#include "kernels/cuda/products/attention_cost.h"

#include "kernels/cuda/partition.h"
#include "kernels/cuda/products/attention_tiles.h"
#include "kernels/visibility.h"

namespace ppl::cuda {
namespace {

using namespace products;

// A draw is a quarter of Philox and a comparison: about 16 integer instructions, each of which
// takes as long as two FMAs.
constexpr double flops_of_a_draw = 64;
constexpr double flops_of_a_tanh = 32;

// ppl's kernels use Ampere's instruction for the tensor cores, and the larger GPUs since have
// faster ones. So does FlashAttention-2, which has 0.6 of cuDNN's rate on an H100 (Shah et al.,
// "FlashAttention-3", 2024). The other two figures are guesses.
double own_relative_rate(int capability) {
  switch (capability / 10) {
    case 9: return 0.6;
    case 10:
    case 11: return 0.3;
    default: return 0.85;
  }
}

// Over all heads. Where ranks have different queries, those of the last one see the most.
double count_scores(const AttentionProblem& problem, int block_rows) {
  const MeshAxis over = problem.by.queries.over;
  const Visibility visibility(problem.by, problem.seq, problem.keys,
                              int64_t{over.size - 1} * over.stride);
  return static_cast<double>(problem.batch * problem.heads) * visibility.area(block_rows);
}

// The rate of cuDNN's attention is commonly given for the visible scores alone.
void add_scores(AttentionCost& cost, const AttentionProblem& problem, const AttentionTile& tile) {
  const double scores = static_cast<double>(problem.batch * problem.heads * tile.queries.size) *
                        static_cast<double>(tile.keys.size) / (tile.causal ? 2 : 1);
  cost.flops += 2 * scores *
                static_cast<double>(problem.backward ? 3 * problem.d + 2 * problem.value_size
                                                     : problem.d + problem.value_size);
  if (problem.deterministic) cost.scratch_bytes += 2 * scores * size_of(DType::bf16);
}

AttentionCost cudnn_cost(const AttentionProblem& problem) {
  const CudnnSizes sizes(problem, {});
  AttentionCost cost{.launches = problem.batch / sizes.batch * (problem.kv_heads / sizes.kv_heads)};
  add_scores(cost, problem, {{0, problem.seq}, {0, problem.keys}, problem.by.causal});
  return cost;
}

// That of the last rank, whose queries see the most.
AttentionCost tiled_cost(const AttentionProblem& problem) {
  // A tile's result is written and read in bf16, and so is its total in fp32.
  constexpr int64_t bytes_to_add = 2 * size_of(DType::bf16) + 2 * size_of(DType::f32);
  const AttentionTiles tiles(problem, {});
  const int64_t slices = problem.batch * problem.kv_heads / tiles.kv_heads;
  AttentionCost cost{.launches = slices * std::ssize(tiles.sums)};
  tiles.for_each(problem.by.queries.over.size - 1, [&](const AttentionTile& tile) {
    add_scores(cost, problem, tile);
    cost.launches += slices * (problem.backward ? 5 : 2);
    for (const AttentionTiles::Sum& sum : tiles.sums) {
      const int64_t rows = slices * (is_of_keys(sum.role) ? tile.keys : tile.queries).size;
      cost.scratch_bytes += static_cast<double>(rows * sum.width * bytes_to_add);
    }
  });
  return cost;
}

AttentionCost own_cost(const AttentionProblem& problem, int capability) {
  const OwnSizes sizes(problem, {});
  const bool in_bf16 = problem.dtype == DType::bf16;
  AttentionCost cost{.launches = problem.by.isolated ? 1 : 0,
                     .relative_rate = in_bf16 ? own_relative_rate(capability) : 1};
  // `dots` are the products that sum over a head's columns, and `sums` those over positions.
  const auto add_pass = [&](Pass pass, int dots, int sums) {
    const Tiling tiling(problem.dtype, sizes.width, pass);
    const double scores = count_scores(problem, tiling.block_rows);
    const int64_t slices = divide_up(OwnSizes::columns_of(problem, pass), tiling.columns);
    const int64_t depth = round_up(problem.widest_head(), in_bf16 ? sizes.width : vector_elements);
    const int64_t columns = in_bf16 ? slices * tiling.columns : depth;
    cost.launches += 1;
    cost.flops += 2 * scores * static_cast<double>(dots * slices * depth + sums * columns);
    cost.scalar_flops += scores * static_cast<double>(slices) *
                         ((problem.by.mask.rate > 0 ? flops_of_a_draw : 0) +
                          (problem.by.soft_cap > 0 ? flops_of_a_tanh : 0));
  };
  if (!problem.backward) {
    add_pass(Pass::forward, 1, 1);
    return cost;
  }
  add_pass(Pass::queries, 2, 1);
  add_pass(Pass::keys, 2, 2);
  cost.launches += sizes.parts > 1 ? 3 : 1;
  // dy is read twice more, and q, k and v once. The workspace is written, and then read.
  cost.scratch_bytes = static_cast<double>(3 * problem.tensor(Role::q).bytes() +
                                           2 * problem.tensor(Role::k).bytes() + 2 * sizes.bytes);
  return cost;
}

}  // namespace

AttentionCost attention_cost(const Kernel& kernel, int capability) {
  const AttentionProblem problem(kernel);
  if (suits_cudnn(problem, capability, {})) return cudnn_cost(problem);
  return suits_tiles(problem, capability, {}) ? tiled_cost(problem) : own_cost(problem, capability);
}

}  // namespace ppl::cuda
