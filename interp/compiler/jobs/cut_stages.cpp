#include "interp/compiler/jobs/cut_stages.h"

#include <numeric>

#include "interp/compiler/meaning/halve_layers.h"

namespace ppl {

LayerCounts even_layers(int layers, int stages) {
  LayerCounts counts(stages, layers / stages);
  for (int stage = 0; stage < layers % stages; ++stage) ++counts[stage];
  return counts;
}

LayerCounts count_layers(const Graph& graph, const Strategy& strategy) {
  if (const std::optional<LayerCounts>& counts = strategy.layers) {
    const int64_t placed = std::accumulate(counts->begin(), counts->end(), int64_t{0});
    if (placed == graph.layer_pieces()) return keep_whole(graph, *counts, &strategy.layers_span);
    throw Diagnostic(strategy.layers_span,
                     "`pipeline.layers` places {} layers, but the model has {}",
                     static_cast<double>(placed) / graph.pieces_per_layer, graph.layers);
  }
  const int stages = strategy.pipeline.stages();
  if (graph.layers == 0 && stages > 1) {
    throw Diagnostic(strategy.span, "the model has no list of layers to cut into {} stages", stages)
        .help("bind one in the model, as in `let layers = [block(dim) for i in 0..n]`");
  }
  return keep_whole(graph, even_layers(graph.layer_pieces(), stages));
}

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
