#include "kernels/cuda/products/attention_sizes.h"

namespace ppl::cuda::products {
namespace {

constexpr int64_t fp32_bytes = size_of(DType::f32);
constexpr int64_t bf16_bytes = size_of(DType::bf16);

int64_t largest_divisor(int64_t n, int64_t limit) {
  int64_t divisor = std::clamp<int64_t>(limit, 1, n);
  while (n % divisor != 0) --divisor;
  return divisor;
}

// What the deterministic backward pass keeps for one key-value head of one sample.
int64_t score_gradient_bytes(const AttentionProblem& problem) {
  return problem.deterministic ? problem.group() * problem.seq * problem.seq * bf16_bytes : 0;
}

bool has_vector_strides(const Tensor& tensor) {
  for (size_t axis = 0; axis + 1 < tensor.shape.size(); ++axis) {
    const int64_t stride = tensor.strides[axis];
    if (tensor.shape[axis] > 1 && (stride == 0 || stride % vector_elements != 0)) return false;
  }
  return true;
}

}  // namespace

AttentionProblem::AttentionProblem(const Kernel& kernel) : operands(kernel.operands) {
  if (const auto* grad = std::get_if<kernel::AttentionGrad>(&kernel.operation)) {
    by = grad->by;
    backward = true;
    deterministic = grad->deterministic;
  } else {
    by = std::get<kernel::Attention>(kernel.operation).by;
  }
  const Tensor& q = tensor(Role::q);
  dtype = q.dtype;
  batch = q.shape[0];
  seq = q.shape[1];
  heads = q.shape[2];
  kv_heads = tensor(Role::k).shape[2];
  d = q.shape[3];
}

std::vector<Role> AttentionProblem::roles() const {
  using enum Role;
  std::vector<Role> all = backward ? std::vector{dy, q, k, v, y, logsumexp, documents, dq, dk, dv}
                                   : std::vector{q, k, v, documents, y, logsumexp};
  if (!by.isolated) std::erase(all, documents);
  return all;
}

int AttentionProblem::operand(Role role) const {
  const std::vector<Role> all = roles();
  return static_cast<int>(std::ranges::find(all, role) - all.begin());
}

std::string obstacle_to_fusing(const AttentionProblem& problem, const Budget& budget) {
  if (problem.by.mask.rate > 0) return "cuDNN can't draw ppl's dropout mask";
  if (problem.by.isolated) return "ppl has no cuDNN graph that keeps documents apart";
  // On Hopper, a last block of 64 keys can turn dq to NaN when the scores are very negative.
  if (problem.seq % 128 != 0) return "the sequence length is not a multiple of 128";
  if (problem.d % vector_elements != 0 || problem.d > 256) {
    return "the head size is not a multiple of 8, up to 256";
  }
  // A fused kernel is free to find a row's maximum before it scales.
  if (!(problem.by.scale > 0)) return "the scale is not positive";
  for (const Role role : problem.roles()) {
    if (role == Role::logsumexp) continue;
    const Tensor& tensor = problem.tensor(role);
    if (tensor.dtype != DType::bf16) return "an operand is not in bf16";
    if (!has_vector_strides(tensor)) return "an operand's strides are not positive multiples of 8";
  }
  // No slice is smaller than one key-value head, so that one may pass the budget somewhat.
  if (score_gradient_bytes(problem) > 2 * budget.score_gradient_bytes) {
    return "cuDNN's deterministic backward pass needs " +
           std::to_string(score_gradient_bytes(problem) >> 20) +
           " MiB for one key-value head; `deterministic = false` needs none of it";
  }
  return "";
}

FusedSizes::FusedSizes(const AttentionProblem& problem, const Budget& budget)
    : batch(problem.batch), kv_heads(problem.kv_heads) {
  if (problem.deterministic) {
    const int64_t fitting = budget.score_gradient_bytes / score_gradient_bytes(problem);
    kv_heads = largest_divisor(problem.kv_heads, fitting);
    batch = largest_divisor(problem.batch, fitting / problem.kv_heads);
  }
  const int64_t queries = batch * kv_heads * problem.group() * problem.seq;
  Partition partition;
  scratch_bytes = int64_t{1} << 16;
  if (problem.backward) {
    row_dots = partition.take(queries * fp32_bytes);
    if (!problem.deterministic) {
      const int64_t sum_bytes = queries * problem.d * fp32_bytes;
      dq_sum = partition.take(sum_bytes);
      scratch_bytes += sum_bytes;  // Before Hopper, cuDNN keeps a second sum of its own.
    }
    scratch_bytes += batch * kv_heads * score_gradient_bytes(problem);
    // Each query head has a dk and a dv of its own, until its group's are added up.
    if (problem.group() > 1) scratch_bytes += 2 * queries * problem.d * bf16_bytes;
  }
  scratch = partition.take(scratch_bytes);
  bytes = partition.bytes();
}

BlockedSizes::BlockedSizes(const AttentionProblem& problem, const Budget& budget)
    : seq(round_up(problem.seq, vector_elements)), d(round_up(problem.d, vector_elements)) {
  const int64_t group = problem.group();
  const int64_t most_queries = std::min(budget.queries, problem.seq);
  queries = std::clamp<int64_t>(budget.scores / (group * seq), 1, most_queries);
  // With short sequences, it is the packed operands that fill the budget.
  const int64_t most_units = std::min<int64_t>(problem.batch * problem.kv_heads, max_batch);
  units = std::clamp<int64_t>(budget.scores / (group * seq * std::max(queries, d)), 1, most_units);

  Partition partition;
  const auto take = [&](DType dtype, int64_t rows, int64_t columns) {
    const Place place = partition.take(units * rows * columns * size_of(dtype));
    return Matrix{place, dtype, false, columns, rows * columns};
  };
  q = take(problem.dtype, seq * group, d);
  k = take(problem.dtype, seq, d);
  v = take(problem.dtype, seq, d);
  scores = take(DType::f32, queries * group, seq);
  weights = take(problem.dtype, queries * group, seq);
  result = take(DType::f32, seq * group, d);
  if (problem.backward) {
    dy = take(problem.dtype, seq * group, d);
    dk = take(DType::f32, seq, d);
    dv = take(DType::f32, seq, d);
    dweights = take(DType::f32, queries * group, seq);
    dscores = take(problem.dtype, queries * group, seq);
  }
  scratch = BlasScratch::take(partition, units * queries * group * seq, d);
  bytes = partition.bytes();
}

}  // namespace ppl::cuda::products
