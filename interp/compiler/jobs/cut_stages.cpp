#include "interp/compiler/jobs/cut_stages.h"

namespace ppl {

std::vector<int> stages_of_pieces(const LayerCounts& counts) {
  const auto stages = static_cast<int>(counts.size());
  std::vector<int> stage_of{0};
  for (int stage = 0; stage < stages; ++stage)
    stage_of.insert(stage_of.end(), counts[stage], stage);
  stage_of.push_back(stages - 1);
  return stage_of;
}

Graph cut_stages(Graph graph, const LayerCounts& counts) {
  const std::vector<int> stage_of = stages_of_pieces(counts);
  for (Node& node : graph.nodes) node.stage = stage_of[node.origin.piece];
  return graph;
}

}  // namespace ppl
