#include "kernels/cuda/products/attention_sizes.h"

#include "kernels/cuda/partition.h"

namespace ppl::cuda::products {
namespace {

constexpr int64_t fp32_bytes = size_of(DType::f32);
constexpr int64_t bf16_bytes = size_of(DType::bf16);

// What the deterministic backward pass keeps for one key-value head of one sample.
int64_t score_gradient_bytes(const AttentionProblem& problem) {
  return problem.deterministic ? problem.group() * problem.seq * problem.keys * bf16_bytes : 0;
}

// Of two sizes above 128, only DeepSeek's pair has kernels made for it.
bool takes_head_sizes(const AttentionProblem& problem, int capability) {
  if (problem.widest_head() <= 128) return true;
  if (problem.d == 192 && problem.value_size == 128)
    return !problem.backward || capability == hopper || capability / 10 == 10;
  return problem.d == problem.value_size && problem.d <= 256 &&
         (!problem.backward || capability == hopper);
}

}  // namespace

AttentionProblem::AttentionProblem(const Kernel& kernel) : operands(kernel.operands) {
  if (const auto* grad = std::get_if<kernel::AttentionGrad>(&kernel.operation)) {
    by = grad->by;
    backward = true;
    deterministic = grad->deterministic;
  } else {
    const auto& forward = std::get<kernel::Attention>(kernel.operation);
    by = forward.by;
    sinks = forward.sinks;
  }
  const Tensor& q = tensor(Role::q);
  dtype = q.dtype;
  batch = q.shape[0];
  seq = q.shape[1];
  heads = q.shape[2];
  kv_heads = tensor(Role::k).shape[2];
  d = q.shape[3];
  keys = tensor(Role::v).shape[1];
  value_size = tensor(Role::v).shape[3];
}

std::vector<Role> AttentionProblem::roles() const {
  using enum Role;
  std::vector<Role> all = backward ? std::vector{dy, q, k, v, y, logsumexp, documents, dq, dk, dv}
                                   : std::vector{q, k, v, documents, Role::sinks, y, logsumexp};
  if (!by.isolated) std::erase(all, documents);
  if (!this->sinks) std::erase(all, Role::sinks);
  return all;
}

int AttentionProblem::operand(Role role) const {
  const std::vector<Role> all = roles();
  return static_cast<int>(std::ranges::find(all, role) - all.begin());
}

bool has_whole_vectors(const Tensor& tensor) {
  const int64_t elements = vector_bytes / size_of(tensor.dtype);
  for (size_t axis = 0; axis + 1 < tensor.shape.size(); ++axis) {
    const int64_t stride = tensor.strides[axis];
    if (tensor.shape[axis] > 1 && (stride == 0 || stride % elements != 0)) return false;
  }
  return tensor.shape.back() % elements == 0;
}

int64_t slice_offset(const Tensor& operand, int64_t kv_heads, int64_t sample, int64_t kv_head) {
  const size_t axis = operand.shape.size() - 2;
  const int64_t head = kv_head * (operand.shape[axis] / kv_heads);
  return (sample * operand.strides[0] + head * operand.strides[axis]) * size_of(operand.dtype);
}

bool has_plain_scores(const AttentionProblem& problem, int capability) {
  // cuDNN's dropout has another mask than ppl's. Its packed documents need a bound on their number,
  // and a deterministic gradient's workspace is that many times the longest one's square.
  if (problem.by.mask.rate > 0 || problem.by.isolated) return false;
  // ppl builds no graph of cuDNN's for these.
  if (problem.by.window > 0 || problem.by.soft_cap > 0 || problem.sinks) return false;
  if (problem.seq % cudnn_block != 0 || problem.keys % cudnn_block != 0) return false;
  if (!takes_head_sizes(problem, capability)) return false;
  // It is free to find a row's maximum before it scales.
  if (!(problem.by.scale > 0)) return false;
  return std::ranges::all_of(problem.roles(), [&](Role role) {
    const Tensor& tensor = problem.tensor(role);
    return role == Role::logsumexp || (tensor.dtype == DType::bf16 && has_whole_vectors(tensor));
  });
}

bool suits_cudnn(const AttentionProblem& problem, int capability, const Budget& budget) {
  // No slice is smaller than one key-value head, so that one may pass the budget somewhat.
  return has_plain_scores(problem, capability) && problem.keys == problem.seq &&
         problem.by.queries.over.size == 1 &&
         score_gradient_bytes(problem) <= 2 * budget.score_gradient_bytes;
}

CudnnSizes::CudnnSizes(const AttentionProblem& problem, const Budget& budget)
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
    if (problem.group() > 1)
      scratch_bytes +=
          queries / problem.seq * problem.keys * (problem.d + problem.value_size) * bf16_bytes;
  }
  scratch = partition.take(scratch_bytes);
  bytes = partition.bytes();
}

OwnSizes::OwnSizes(const AttentionProblem& problem, const Budget& budget)
    : width(problem.dtype == DType::f32    ? 128
            : problem.widest_head() <= 64  ? 64
            : problem.widest_head() <= 128 ? 128
                                           : 256),
      padded_seq(round_up(problem.seq, Tiling::most_block_rows)) {
  Partition partition;
  if (problem.by.isolated) {
    documents = partition.take(2 * problem.tensor(Role::documents).bytes());
  }
  if (problem.backward) {
    statistics = partition.take(problem.batch * problem.heads * padded_seq * 2 * fp32_bytes);
    const Tiling keys(problem.dtype, width, Pass::keys);
    const int64_t blocks = problem.batch * problem.kv_heads *
                           divide_up(problem.keys, keys.block_rows) *
                           divide_up(problem.widest_head(), keys.columns);
    parts = problem.group() /
            largest_divisor(problem.group(), problem.group() * blocks / budget.blocks);
    if (parts > 1) {
      dk_parts = partition.take(parts * problem.tensor(Role::dk).elements() * fp32_bytes);
      dv_parts = partition.take(parts * problem.tensor(Role::dv).elements() * fp32_bytes);
    }
  }
  bytes = partition.bytes();
}

}  // namespace ppl::cuda::products
