#include "interp/passes/compile.h"

#include <algorithm>
#include <numeric>

#include "interp/passes/balance_layers.h"
#include "interp/passes/cut_stages.h"
#include "interp/passes/differentiate.h"
#include "interp/passes/estimate_costs.h"
#include "interp/passes/fold_views.h"
#include "interp/passes/fuse.h"
#include "interp/passes/price_rules.h"
#include "interp/passes/replay.h"
#include "interp/passes/schedule.h"
#include "interp/passes/split_backward.h"
#include "interp/passes/verify.h"

namespace ppl {
namespace {

LayerCounts choose_layers(const Graph& graph, const Strategy& strategy, const Rates& rates) {
  const int stages = strategy.pipeline.stages();
  if (const auto* counts = std::get_if<LayerCounts>(&strategy.layers)) {
    const int64_t placed = std::accumulate(counts->begin(), counts->end(), int64_t{0});
    if (placed == graph.layers) return *counts;
    throw Diagnostic(strategy.layers_span,
                     "`pipeline.layers` places {} layers, but the model has {}", placed,
                     graph.layers);
  }
  if (graph.layers == 0 && stages > 1) {
    throw Diagnostic(strategy.span, "the model has no list of layers to cut into {} stages", stages)
        .help("bind one in the model, as in `let layers = [block(dim) for i in 0..n]`");
  }
  LayerCounts even = even_layers(graph.layers, stages);
  if (std::get<LayerRule>(strategy.layers) == LayerRule::even || strategy.pipeline.ranks() == 1) {
    return even;
  }
  // A layer's price includes its replays, which are taken from the even cut.
  Graph cut = cut_stages(graph, even);
  const auto marks = match_rules(cut, strategy.recompute, ranks_of_stages(strategy.pipeline));
  // It divides into I and W as it would on any stage but the first.
  cut = cut_stages(replay(std::move(cut), marks), {0, graph.layers});
  cut = fuse(split_backward(std::move(cut)));
  return balance_layers(estimate_pieces(cut, rates), strategy.pipeline, strategy.split_backward);
}

void estimate_step(Compiled& compiled, const Rates& rates) {
  const Assembly& assembly = compiled.assembly;
  const double makespan = assembly.timeline.makespan;
  double idle_seconds = 0;
  double optimizer_seconds = 0;
  for (size_t rank = 0; rank < assembly.ranks.size(); ++rank) {
    double now = 0;
    for (const Interval& job : assembly.timeline.ranks[rank]) {
      idle_seconds += job.start - std::exchange(now, job.end);
    }
    idle_seconds += makespan - now;
    // The gradients are read for their norm; then all the state is read and written.
    const Memory& memory = assembly.ranks[rank].memory;
    const int64_t bytes = 3 * memory.gradients + 2 * (memory.weights + memory.optimizer);
    optimizer_seconds = std::max(optimizer_seconds, rates.seconds(0, static_cast<double>(bytes)));
  }
  compiled.bubble = idle_seconds / (makespan * static_cast<double>(assembly.ranks.size()));
  compiled.step_seconds = makespan + optimizer_seconds;
}

}  // namespace

Compiled compile(Graph graph, const Strategy& strategy, const Machine& machine) {
  const Rates rates(machine, strategy, graph.precision);
  Compiled compiled{.memory_bytes = strategy.memory_bytes};
  for (const Weight& weight : graph.weights) compiled.parameters += count_elements(weight.shape);

  // These two see no strategy. They fix every rounding; the rest only say where and when.
  graph = differentiate(std::move(graph));
  graph = fold_views(std::move(graph));

  compiled.layers = choose_layers(graph, strategy, rates);
  graph = cut_stages(std::move(graph), compiled.layers);

  // After the cut, since a segment ends where its stage does.
  const auto marks = match_rules(graph, strategy.recompute, ranks_of_stages(strategy.pipeline));
  compiled.recompute = price_rules(graph, marks, strategy, rates);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (marks[id].kept_by != no_id) compiled.kept.push_back(graph.nodes[id].name);
  }
  graph = replay(std::move(graph), marks);
  graph = split_backward(std::move(graph));

  // Last rewrite: fusion must not hide an op from the rules, or undo the split.
  graph = fuse(std::move(graph));

  compiled.costs = estimate_costs(graph, rates, strategy.pipeline.stages());
  compiled.assembly = schedule(graph, compiled.costs, strategy, machine);
  verify(compiled.assembly);
  estimate_step(compiled, rates);
  return compiled;
}

}  // namespace ppl
