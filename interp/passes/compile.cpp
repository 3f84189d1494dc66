#include "interp/passes/compile.h"

#include <algorithm>
#include <numeric>

#include "interp/passes/balance_layers.h"
#include "interp/passes/cut_stages.h"
#include "interp/passes/differentiate.h"
#include "interp/passes/early_replays.h"
#include "interp/passes/estimate_costs.h"
#include "interp/passes/fit_recompute.h"
#include "interp/passes/fold_views.h"
#include "interp/passes/fuse.h"
#include "interp/passes/gather_weights.h"
#include "interp/passes/overlap_collectives.h"
#include "interp/passes/price_rules.h"
#include "interp/passes/propagate_layouts.h"
#include "interp/passes/replay.h"
#include "interp/passes/schedule.h"
#include "interp/passes/split_backward.h"
#include "interp/passes/verify.h"

namespace ppl {
namespace {

// It keeps the search to a fraction of a second.
constexpr int64_t balancing_effort = 4'000'000;

// What follows the replays, in a graph that has been cut.
Graph form_jobs(Graph graph) {
  graph = split_backward(std::move(graph));
  // After the rules and the split: fusion must hide no op from the one, nor undo the other.
  graph = fuse(std::move(graph));
  graph = hoist_replays(std::move(graph));
  graph = gather_weights(std::move(graph));
  return overlap_collectives(std::move(graph));
}

// The cuts to try, best first.
std::vector<LayerCounts> choose_layers(const Graph& graph, const Strategy& strategy,
                                       const Rates& rates) {
  const int stages = strategy.pipeline.stages();
  if (const auto* counts = std::get_if<LayerCounts>(&strategy.layers)) {
    const int64_t placed = std::accumulate(counts->begin(), counts->end(), int64_t{0});
    if (placed == graph.layers) return {*counts};
    throw Diagnostic(strategy.layers_span,
                     "`pipeline.layers` places {} layers, but the model has {}", placed,
                     graph.layers);
  }
  if (graph.layers == 0 && stages > 1) {
    throw Diagnostic(strategy.span, "the model has no list of layers to cut into {} stages", stages)
        .help("bind one in the model, as in `let layers = [block(dim) for i in 0..n]`");
  }
  const LayerCounts even = even_layers(graph.layers, stages);
  if (std::get<LayerRule>(strategy.layers) == LayerRule::even || strategy.pipeline.ranks() == 1) {
    return {even};
  }
  // A layer's price includes its replays, which are taken from the even cut.
  Graph cut = cut_stages(graph, even);
  const auto marks = match_rules(cut, strategy.recompute, ranks_of_stages(strategy.pipeline));
  // It divides into I and W as it would on any stage but the first.
  cut = form_jobs(cut_stages(replay(std::move(cut), marks), {0, graph.layers}));
  return balance_layers(
      estimate_pieces(cut, rates), strategy.pipeline, strategy.split_backward,
      strategy.thoroughness == Thoroughness::guess ? balancing_effort / 16 : balancing_effort);
}

std::vector<JobCollective> list_collectives(const Graph& graph) {
  std::vector<JobCollective> collectives;
  for (const Node& node : graph.nodes) {
    if (!node.collective() || node.variant > 0) continue;
    collectives.push_back({fmt::format("{}:{}", graph.path_of(node.origin), node.op->name),
                           *node.collective(),
                           {node.stage, node.part},
                           node.replay,
                           collective_bytes(node)});
  }
  return collectives;
}

Graph form_variants(const Graph& cut, const Variants& variants) {
  Graph graph = form_jobs(replay(cut, variants.marks[0]));
  for (int32_t kind = 1; kind < std::ssize(variants.marks); ++kind) {
    graph.add_variant(form_jobs(replay(cut, variants.marks[kind])), kind);
  }
  graph.variants = variants.of_microbatch;
  return graph;
}

// All but the prices of the rules.
Compiled compile_rules(const Graph& cut, const Variants& variants, const Strategy& strategy,
                       const Rates& rates, const Machine& machine) {
  Compiled compiled{.memory_bytes = strategy.memory_bytes};
  for (NodeId id = 0; id < cut.size(); ++id) {
    const auto keeps = [&](const std::vector<Mark>& marks) { return marks[id].is_matched(); };
    if (std::ranges::any_of(variants.marks, keeps)) compiled.kept.push_back(cut.nodes[id].name);
  }
  const Graph graph = form_variants(cut, variants);
  compiled.collectives = list_collectives(graph);
  compiled.costs = estimate_costs(graph, rates, strategy.pipeline.stages());
  compiled.assembly = schedule(graph, compiled.costs, strategy, rates, machine);
  compiled.step = estimate_step(graph, compiled.assembly, compiled.costs, rates);
  return compiled;
}

Order with_whole_backward(Order order) {
  for (std::vector<Job>& jobs : order) {
    std::erase_if(jobs, [](const Job& job) { return job.kind == JobKind::weight; });
    for (Job& job : jobs) {
      if (job.kind == JobKind::input) job.kind = JobKind::backward;
    }
  }
  return order;
}

// Memory that the rules leave may serve waiting W jobs better, and a searched order may hold fewer
// microbatches than the listed one. So rules are fitted to a few budgets, and the steps compared.
std::vector<EachRule> fit_rules(const Graph& cut, const LayerCounts& layers,
                                const Strategy& strategy, const Rates& rates,
                                const Machine& machine) {
  // With splitting, W jobs wait only where there is room, so what must fit is the whole jobs'
  // order.
  Pipeline pipeline = strategy.pipeline;
  if (strategy.split_backward) pipeline.order = with_whole_backward(std::move(pipeline.order));
  const auto probe = [&](const std::vector<EachRule>& rules) {
    const Graph graph = form_variants(cut, match_variants(cut, rules, strategy.pipeline));
    const Costs costs = estimate_costs(graph, rates, strategy.pipeline.stages());
    std::vector<int64_t> peaks;
    for (const RankUsage& rank : assemble(graph, pipeline, costs, strategy, machine).ranks) {
      peaks.push_back(rank.memory.peak());
    }
    return peaks;
  };
  if (std::ranges::max(probe({})) <= strategy.memory_bytes) return {};
  RuleFitter fitter(cut, layers, strategy.pipeline, rates, probe);
  const std::vector<double> shares = !strategy.patterns.empty() ? std::vector{1.0, 0.75, 1.4}
                                     : strategy.split_backward  ? std::vector{1.0, 0.85, 0.6}
                                                                : std::vector{1.0};
  if (shares.size() == 1) return fitter.fit(strategy.memory_bytes, 1);

  Strategy hasty = strategy;
  hasty.search_effort /= 8;
  std::vector<EachRule> best;
  std::optional<std::pair<bool, double>> best_score;
  for (const double share : shares) {
    std::vector<EachRule> rules = fitter.fit(strategy.memory_bytes, share);
    const Compiled tried =
        compile_rules(cut, match_variants(cut, rules, strategy.pipeline), hasty, rates, machine);
    const std::pair score = tried.score();
    if (best_score && *best_score <= score) continue;
    best_score = score;
    best = std::move(rules);
  }
  return best;
}

Compiled compile_cut(Graph graph, const LayerCounts& layers, const Strategy& strategy,
                     const Rates& rates, const Machine& machine) {
  graph = cut_stages(std::move(graph), layers);
  // After the cut, since a segment ends where its stage does.
  const std::vector<EachRule> rules =
      strategy.fit ? fit_rules(graph, layers, strategy, rates, machine) : strategy.recompute;
  const Variants variants = match_variants(graph, rules, strategy.pipeline);
  Compiled compiled = compile_rules(graph, variants, strategy, rates, machine);
  compiled.layers = layers;
  if (strategy.fit) compiled.fitted = rules;
  compiled.recompute =
      price_rules(graph, variants, rules, strategy.pipeline.stages(),
                  strategy.thoroughness == Thoroughness::report ? &rates : nullptr);
  return compiled;
}

// The first that suits the rules and fits, or else the one that takes least memory. A cut's price
// leaves out the replays that `fit` adds to it, so then all are tried, and one more
// that is balanced with the best one's rules.
Compiled compile_best_cut(Graph graph, const Strategy& strategy, const Rates& rates,
                          const Machine& machine) {
  const std::vector<LayerCounts> cuts = choose_layers(graph, strategy, rates);
  std::optional<Compiled> least;
  const auto consider = [&](Compiled compiled) {
    if (!least || compiled.score() < least->score()) least = std::move(compiled);
    return least->fits() && (!strategy.fit || least->recompute.empty());
  };
  for (size_t i = 0; i + 1 < cuts.size(); ++i) {
    try {
      if (consider(compile_cut(graph, cuts[i], strategy, rates, machine))) return std::move(*least);
    } catch (const Diagnostic&) {  // NOLINT(bugprone-empty-catch)
      // A rule that names a stage may match nothing in this cut. The last one reports any mistake.
    }
  }
  if (!strategy.fit) {
    consider(compile_cut(std::move(graph), cuts.back(), strategy, rates, machine));
  } else if (!consider(compile_cut(graph, cuts.back(), strategy, rates, machine))) {
    Strategy priced = strategy;
    priced.recompute = *least->fitted;
    const LayerCounts again = choose_layers(graph, priced, rates).front();
    if (std::ranges::count(cuts, again) == 0)
      consider(compile_cut(std::move(graph), again, strategy, rates, machine));
  }
  return std::move(*least);
}

}  // namespace

Compiled compile(Graph graph, const Strategy& strategy, const Rates& rates,
                 const Machine& machine) {
  int64_t parameters = 0;
  for (const Weight& weight : graph.weights) parameters += count_elements(weight.shape);
  const double microbatch_flops = count_model_flops(graph);
  std::vector<Diagnostic> warnings;

  // These see no pipeline. They fix every rounding; the rest only say where and when.
  graph = propagate_layouts(std::move(graph), strategy.mesh_span, warnings);
  graph = differentiate(std::move(graph));
  graph = fold_views(std::move(graph));

  std::map<int, std::vector<std::string>> narrowed;
  for (const Weight& weight : graph.weights) {
    if (weight.cut && weight.cut->over.size < graph.mesh.tp)
      narrowed[weight.cut->over.size].push_back(weight.path());
  }

  Compiled compiled = compile_best_cut(std::move(graph), strategy, rates, machine);
  if (strategy.thoroughness == Thoroughness::report) verify(compiled.assembly);

  compiled.warnings = std::move(warnings);
  compiled.narrowed = std::move(narrowed);
  compiled.parameters = parameters;
  compiled.model_flops =
      microbatch_flops * static_cast<double>(strategy.batch.microbatches * strategy.batch.replicas);
  compiled.mfu = compiled.model_flops / compiled.step.seconds / rates.peak_flops_of_all();
  return compiled;
}

}  // namespace ppl
