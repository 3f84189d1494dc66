#include "interp/compiler/jobs/cut_stages.h"

#include <algorithm>
#include <numeric>

namespace ppl {

std::vector<int> share_evenly(int count, int stages) {
  std::vector<int> shares(stages, count / stages);
  for (int stage = 0; stage < count % stages; ++stage) ++shares[stage];
  return shares;
}

StageSizes even_stages(int layers, int stages) {
  StageSizes sizes = share_evenly(layers, stages);
  for (int& size : sizes) size *= sublayers_per_layer;
  return sizes;
}

StageSizes size_stages(const Graph& graph, const Strategy& strategy) {
  if (!strategy.stage_sizes) {
    const int stages = strategy.pipeline.stages();
    if (graph.layers > 0 || stages == 1) return even_stages(graph.layers, stages);
    throw Diagnostic(strategy.span, "the model has no list of layers to cut into {} stages", stages)
        .help("bind one in the model, as in `let layers = [block(dim) for i in 0..n]`");
  }
  const StageSizes& sizes = *strategy.stage_sizes;
  const double layers = std::accumulate(sizes.begin(), sizes.end(), 0.0) / sublayers_per_layer;
  if (layers != graph.layers) {
    throw Diagnostic(strategy.layers_span,
                     "`pipeline.layers` places {} layers, but the model has {}", layers,
                     graph.layers);
  }
  const auto moved = std::ranges::mismatch(sizes, skip_missing_middles(graph, sizes)).in1;
  if (moved == sizes.end()) return sizes;
  throw Diagnostic(strategy.layers_span, "layer {} can't be cut in halves",
                   std::accumulate(sizes.begin(), moved + 1, 0) / sublayers_per_layer)
      .note(
          "that takes a point between two products where no tensor is read on both sides, as "
          "there is between two residual branches");
}

StageSizes skip_missing_middles(const Graph& graph, StageSizes sizes) {
  std::vector<bool> filled(graph.sublayers());
  for (const Node& node : graph.nodes) filled[node.origin.sublayer] = true;
  int start = 0;
  int end = 0;
  for (int& size : sizes) {
    end += size;
    const bool lacks_middle = end % sublayers_per_layer != 0 && !filled[end + 1];
    size = end + (lacks_middle ? 1 : 0) - start;
    start += size;
  }
  return sizes;
}

bool ends_inside_a_layer(const StageSizes& sizes) {
  return std::ranges::any_of(sizes, [](int size) { return size % sublayers_per_layer != 0; });
}

std::vector<int> stages_of_sublayers(const StageSizes& sizes) {
  const auto stages = static_cast<int>(sizes.size());
  std::vector<int> stage_of{0};
  for (int stage = 0; stage < stages; ++stage) stage_of.insert(stage_of.end(), sizes[stage], stage);
  stage_of.push_back(stages - 1);
  return stage_of;
}

Graph cut_stages(Graph graph, const StageSizes& sizes) {
  const std::vector<int> stage_of = stages_of_sublayers(sizes);
  for (Node& node : graph.nodes) node.stage = stage_of[node.origin.sublayer];
  return graph;
}

}  // namespace ppl
