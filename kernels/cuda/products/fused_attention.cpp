#include "kernels/cuda/products/fused_attention.h"

#include <fmt/core.h>

#include <array>

#include "kernels/cuda/products/attention_graph.h"
#include "kernels/cuda/products/steps.h"

namespace ppl::cuda::products {
namespace {

constexpr int hopper = 9;

// Earlier releases want another mask and a zeroed dq, and 9.10.0 and 9.10.1 have known bugs.
CudnnHandle open_if_recent(const Cudnn& library) {
  const size_t version = library.cudnnGetVersion();
  if (version >= 91002) return CudnnHandle(library);
  throw Unsupported(fmt::format("cuDNN is {}.{}.{}, and ppl needs 9.10.2", version / 10000,
                                version / 100 % 100, version % 100));
}

// The limits that cuDNN leaves its callers to keep.
void check_limits(const AttentionProblem& problem, std::span<const int> alignments,
                  int generation) {
  if (std::ranges::min(alignments) < vector_bytes) {
    throw Unsupported("an operand is not aligned to 16 bytes");
  }
  if (problem.backward && problem.d > 128 && generation != hopper) {
    throw Unsupported("only on Hopper does cuDNN's backward pass take a head size over 128");
  }
  if (problem.deterministic && generation > hopper) {
    throw Unsupported(
        "on GPUs after Hopper, ppl takes cuDNN's backward pass only with `deterministic = false`");
  }
}

// Where the slice that starts at this sample and key-value head lies in an operand.
Place slice_of(const AttentionProblem& problem, Role role, int64_t sample, int64_t kv_head) {
  const Tensor& tensor = problem.tensor(role);
  const size_t axis = role == Role::logsumexp ? 1 : 2;
  const int64_t head = kv_head * (tensor.shape[axis] / problem.kv_heads);
  const int64_t skipped = sample * tensor.strides[0] + head * tensor.strides[axis];
  return {problem.operand(role), skipped * size_of(tensor.dtype)};
}

// `sources` are places and constants.
Routine run(const CudnnPlan& plan, std::vector<AttentionGraph::Source> sources, Place scratch) {
  return [&plan, sources = std::move(sources), scratch](const Launch& launch) {
    std::array<const void*, max_operands + 5> addresses{};  // With two sums and three constants.
    for (size_t i = 0; i < sources.size(); ++i) {
      const auto* place = std::get_if<Place>(&sources[i]);
      addresses.at(i) = place != nullptr ? static_cast<const void*>(address(*place, launch))
                                         : &std::get<float>(sources[i]);
    }
    plan.execute({addresses.data(), sources.size()}, address(scratch, launch), launch.stream);
  };
}

}  // namespace

FusedAttention::FusedAttention(const Cudnn& library, int generation)
    : handle_(open_if_recent(library)), generation_(generation) {}

Routine FusedAttention::prepare(const AttentionProblem& problem, std::span<const int> alignments,
                                const Budget& budget) {
  check_limits(problem, alignments, generation_);
  const FusedSizes sizes(problem, budget);
  const auto [graph, sources] = attention_graph(problem, sizes);
  const CudnnPlan& plan = plan_for(graph, sizes.scratch_bytes);

  Steps steps;
  for (int64_t sample = 0; sample < problem.batch; sample += sizes.batch) {
    for (int64_t kv_head = 0; kv_head < problem.kv_heads; kv_head += sizes.kv_heads) {
      std::vector<AttentionGraph::Source> slice = sources;
      for (AttentionGraph::Source& source : slice) {
        if (const Role* role = std::get_if<Role>(&source)) {
          source = slice_of(problem, *role, sample, kv_head);
        }
      }
      steps.push_back(run(plan, std::move(slice), sizes.scratch));
    }
  }
  return in_order(std::move(steps));
}

const CudnnPlan& FusedAttention::plan_for(const CudnnGraph& graph, int64_t scratch_bytes) {
  if (refusals_.contains(graph)) throw Unsupported(refusals_.at(graph));
  try {
    return plans_.try_emplace(graph, handle_, graph, scratch_bytes).first->second;
  } catch (const Unsupported& refusal) {
    refusals_.emplace(graph, refusal.what());
    throw;
  }
}

}  // namespace ppl::cuda::products
