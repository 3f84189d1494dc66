#include "interp/compiler/search/choose_cut.h"

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/jobs/replay.h"
#include "interp/compiler/meaning/halve_layers.h"
#include "interp/compiler/search/balance_layers.h"
#include "interp/compiler/search/choose_order.h"

namespace ppl {
namespace {

// It keeps the search to a fraction of a second.
constexpr int64_t balancing_effort = 4'000'000;

}  // namespace

std::vector<LayerCounts> list_cuts(const Graph& graph, const std::vector<EachRule>& rules,
                                   const Request& request, const CompileOptions& options) {
  const Strategy& strategy = request.strategy;
  const LayerCounts plain = count_layers(graph, strategy);
  if (!request.balance) return {plain};
  // A layer's price includes its replays, which are taken from the even cut.
  Graph cut = cut_stages(graph, plain);
  const auto marks = match_rules(cut, rules, ranks_of_stages(strategy.pipeline));
  cut = replay(std::move(cut), marks);
  // It divides into I and W as it would on any stage but the first.
  cut = divide_jobs(cut_stages(std::move(cut), {0, graph.layer_pieces()}));
  std::vector<LayerCounts> cuts = (strategy.halves ? balance_halves : balance_layers)(
      estimate_pieces(cut, options.rates), strategy.pipeline, request.split_backward,
      options.thoroughness == Thoroughness::guess ? balancing_effort / 16 : balancing_effort);
  for (LayerCounts& counts : cuts) counts = keep_whole(graph, std::move(counts));
  return cuts;
}

Compiled plan_rules(Graph cut, const std::vector<EachRule>& rules, const Request& request,
                    const CompileOptions& options) {
  const Strategy& strategy = request.strategy;
  const Variants variants = match_variants(cut, rules, strategy.pipeline);
  Compiled compiled{.graph = form_jobs(std::move(cut), variants),
                    .memory_bytes = strategy.memory_bytes};
  const Graph& jobs = compiled.graph;
  compiled.costs = estimate_costs(jobs, options.rates, strategy.pipeline.stages());
  compiled.assembly = choose_order(jobs, compiled.costs, request, options.rates, options.machine);
  compiled.step = estimate_step(jobs, compiled.assembly, compiled.costs, options.rates);
  return compiled;
}

Compiled choose_cut(const Graph& graph, const Request& request, const CompileOptions& options) {
  const std::vector<EachRule>& rules = request.strategy.recompute;
  const std::vector<LayerCounts> cuts = list_cuts(graph, rules, request, options);
  std::optional<Compiled> best;
  for (const LayerCounts& layers : cuts) {
    try {
      Compiled compiled = plan_rules(cut_stages(graph, layers), rules, request, options);
      compiled.layers = layers;
      if (!best || score_of(compiled) < score_of(*best)) best = std::move(compiled);
      // The pieces' prices overlook what overlaps between halves, so only whole plans can tell.
      if (best->fits() && !request.strategy.halves) break;
    } catch (const Diagnostic&) {
      // A rule that names a stage may match nothing in one cut. The last reports any mistake.
      if (&layers == &cuts.back()) throw;
    }
  }
  return std::move(best).value();
}

}  // namespace ppl
