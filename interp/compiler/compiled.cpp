#include "interp/compiler/compiled.h"

#include <algorithm>
#include <cmath>

namespace ppl {
namespace {

std::vector<JobCollective> list_collectives(const Graph& graph) {
  std::vector<JobCollective> collectives;
  for (const Node& node : graph.nodes) {
    if (!node.collective() || node.variant > 0 || node.loop != no_id) continue;
    collectives.push_back({fmt::format("{}:{}", graph.path_of(node.origin), node.op->name),
                           *node.collective(),
                           {node.stage, node.job},
                           node.replay,
                           collective_bytes(node)});
  }
  return collectives;
}

std::vector<std::string> list_kept(const Graph& cut, const Variants& variants) {
  std::vector<std::string> kept;
  for (NodeId id = 0; id < cut.size(); ++id) {
    const auto keeps = [&](const std::vector<Mark>& marks) { return marks[id].is_matched(); };
    if (std::ranges::any_of(variants.marks, keeps)) kept.push_back(cut.nodes[id].name);
  }
  return kept;
}

std::map<int, std::vector<std::string>> list_narrowed(const Graph& graph) {
  std::map<int, std::vector<std::string>> narrowed;
  for (const Weight& weight : graph.weights) {
    if (weight.split && weight.split->over.size < graph.mesh.tp)
      narrowed[weight.split->over.size].push_back(weight.path());
  }
  return narrowed;
}

}  // namespace

double Compiled::host_link_load() const {
  double most = 0;
  for (const RankPlan& rank : assembly.plan.ranks) {
    if (rank.host_arena_bytes == 0) continue;
    double seconds = 0;
    for (const Instruction& instruction : rank.step) {
      const auto* run = std::get_if<Run>(&instruction);
      for (int32_t i = run ? run->first : 0; run && i < run->end; ++i) {
        const auto* call = std::get_if<Start>(&rank.bodies[run->body].actions[i]);
        if (call && call->host_copy() && *call->host_copy() == HostCopy::offload)
          seconds += rates->host_copy_seconds(static_cast<double>(call->tensors[0].bytes));
      }
    }
    most = std::max(most, seconds);
  }
  return most / step.seconds;
}

void list_for_reports(Compiled& compiled, const Graph& cut, const Variants& variants) {
  compiled.kept = list_kept(cut, variants);
  compiled.collectives = list_collectives(compiled.graph);
  compiled.narrowed = list_narrowed(cut);
  for (const Weight& weight : cut.weights) {
    const int64_t elements = weight.is_buffer ? 0 : count_elements(weight.shape);
    compiled.parameters += elements;
    compiled.active_parameters += std::llround(static_cast<double>(elements) * weight.active_share);
  }
}

}  // namespace ppl
