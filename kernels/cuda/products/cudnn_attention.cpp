#include "kernels/cuda/products/cudnn_attention.h"

#include <array>

#include "kernels/cuda/products/attention_graph.h"
#include "kernels/cuda/products/steps.h"

namespace ppl::cuda::products {
namespace {

// For a deterministic gradient on a B200 and its kin, the heuristics suggest only Ampere's engine,
// which is five times slower or more. These numbers are those that cudnn-frontend asks for.
std::optional<CudnnEngine> engine_for(const AttentionProblem& problem, int capability,
                                      size_t version) {
  if (!problem.deterministic || capability / 10 != 10) return std::nullopt;
  if (version < 91800) throw Unsupported("a deterministic gradient on Blackwell needs cuDNN 9.18");
  const int64_t index = capability > 103 ? 17 : 5;
  if (version < 92300) {
    return {{index, {{CUDNN_KNOB_TYPE_KERNEL_CFG, 31}, {CUDNN_KNOB_TYPE_STAGES, 2}}}};
  }
  return {{index,
           {{CUDNN_KNOB_TYPE_TILE_M, 3},
            {CUDNN_KNOB_TYPE_TILE_N, 2},
            {CUDNN_KNOB_TYPE_KERNEL_CFG, 2},
            {CUDNN_KNOB_TYPE_STREAM_K, 0},
            {CUDNN_KNOB_TYPE_TILE_CGA_M, 0},
            {CUDNN_KNOB_TYPE_STAGES, 2}}}};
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

CudnnAttention::CudnnAttention(const Cudnn& library, int capability)
    : handle_(library), capability_(capability) {}

Routine CudnnAttention::prepare(const AttentionProblem& problem, std::span<const int> alignments,
                                const Budget& budget) {
  if (std::ranges::min(alignments) < vector_bytes) {
    throw Unsupported("an operand is not aligned to 16 bytes");
  }
  const auto engine = engine_for(problem, capability_, handle_.library().cudnnGetVersion());
  const CudnnSizes sizes(problem, budget);
  const auto [graph, sources] = attention_graph(problem, sizes);
  const CudnnPlan& plan = plan_for(graph, engine, sizes.scratch_bytes);

  Steps steps;
  for (int64_t sample = 0; sample < problem.batch; sample += sizes.batch) {
    for (int64_t kv_head = 0; kv_head < problem.kv_heads; kv_head += sizes.kv_heads) {
      std::vector<AttentionGraph::Source> slice = sources;
      for (AttentionGraph::Source& source : slice) {
        if (const Role* role = std::get_if<Role>(&source)) {
          source = Place{problem.operand(*role),
                         slice_offset(problem.tensor(*role), problem.kv_heads, sample, kv_head)};
        }
      }
      steps.push_back(run(plan, std::move(slice), sizes.scratch));
    }
  }
  return in_order(std::move(steps));
}

const CudnnPlan& CudnnAttention::plan_for(const CudnnGraph& graph,
                                          const std::optional<CudnnEngine>& engine,
                                          int64_t scratch_bytes) {
  if (refusals_.contains(graph)) throw Unsupported(refusals_.at(graph));
  try {
    return plans_.try_emplace(graph, handle_, graph, engine, scratch_bytes).first->second;
  } catch (const Unsupported& refusal) {
    refusals_.emplace(graph, refusal.what());
    throw;
  }
}

}  // namespace ppl::cuda::products
