#include "kernels/cuda/products/attention_tiles.h"

namespace ppl::cuda::products {
namespace {

constexpr int64_t fp32_bytes = size_of(DType::f32);
constexpr int64_t bf16_bytes = size_of(DType::bf16);

std::vector<Role> results_of(const AttentionProblem& problem) {
  return problem.backward ? std::vector{Role::dq, Role::dk, Role::dv} : std::vector{Role::y};
}

int64_t run_of(const AttentionProblem& problem) {
  return problem.by.queries.over.size > 1 ? problem.by.queries.run : problem.seq;
}

}  // namespace

bool suits_tiles(const AttentionProblem& problem, int capability, const Budget& budget) {
  const Slice& own = problem.by.queries;
  const int64_t run = run_of(problem);
  const bool is_padded = own.over.size > 1 && own.over.size * run != own.whole;
  // The sums are rounded into rows that hold all the heads.
  const auto has_rows = [&](Role role) {
    const Tensor& result = problem.tensor(role);
    return result.shape[2] == 1 || result.strides[2] == result.shape[3];
  };
  return has_plain_scores(problem, capability) && !is_padded && run >= budget.least_run &&
         run % cudnn_block == 0 && problem.by.first_query % cudnn_block == 0 &&
         std::ranges::all_of(results_of(problem), has_rows);
}

AttentionTiles::AttentionTiles(const AttentionProblem& problem, const Budget& budget)
    : whole_(problem),
      run_(run_of(problem)),
      period_(run_ * problem.by.queries.over.size),
      side_(round_up(budget.tile, cudnn_block)) {
  int64_t total_bytes = 0;
  for (const Role role : results_of(problem))
    total_bytes += problem.tensor(role).elements() / problem.batch * fp32_bytes;
  kv_heads = largest_divisor(problem.kv_heads,
                             budget.score_gradient_bytes / 2 / (total_bytes / problem.kv_heads));
  const int64_t heads = kv_heads * problem.group();
  while (problem.deterministic && side_ > cudnn_block &&
         heads * side_ * side_ * bf16_bytes > budget.score_gradient_bytes) {
    side_ = round_up(side_ / 2, cudnn_block);
  }

  const AttentionProblem largest =
      problem_of({{0, std::min(side_, problem.seq)}, {0, std::min(side_, problem.keys)}});
  Partition partition;
  for (const Role role : results_of(problem)) {
    const Tensor& tile = largest.tensor(role);
    total_bytes = problem.tensor(role).shape[1] * tile.strides[1] * fp32_bytes;
    sums.push_back({role, tile.shape[2], tile.strides[1], partition.take(tile.bytes()),
                    partition.take(total_bytes), total_bytes});
  }
  logsumexp = partition.take(largest.tensor(Role::logsumexp).bytes());
  scratch = partition.take(CudnnSizes(largest, budget).bytes);
  bytes = partition.bytes();
}

AttentionProblem AttentionTiles::problem_of(const AttentionTile& tile) const {
  AttentionProblem part = whole_;
  part.by = {.scale = whole_.by.scale, .causal = tile.causal};
  part.batch = 1;
  part.seq = tile.queries.size;
  part.keys = tile.keys.size;
  part.heads = kv_heads * whole_.group();
  part.kv_heads = kv_heads;
  for (const Role role : part.roles()) {
    const int64_t size = whole_.head_size(role);
    part.operands[part.operand(role)].shape = is_of_keys(role)
                                                  ? Shape{1, part.keys, kv_heads, size}
                                                  : Shape{1, part.seq, part.heads, size};
  }
  for (const Role role : results_of(part))
    part.operands[part.operand(role)].strides = dense_strides(part.tensor(role).shape);
  part.operands[part.operand(Role::logsumexp)] =
      Tensor::dense(DType::f32, {1, part.heads, part.seq});
  return part;
}

}  // namespace ppl::cuda::products
