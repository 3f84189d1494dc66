#include "interp/passes/choose_plan.h"

#include <algorithm>
#include <numeric>

#include "interp/passes/balance_layers.h"
#include "interp/passes/cut_stages.h"
#include "interp/passes/fit_recompute.h"
#include "interp/passes/replay.h"

namespace ppl {
namespace {

// It keeps the search to a fraction of a second.
constexpr int64_t balancing_effort = 4'000'000;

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
  cut = replay(std::move(cut), marks);
  // It divides into I and W as it would on any stage but the first.
  cut = divide_jobs(cut_stages(std::move(cut), {0, graph.layers}));
  return balance_layers(
      estimate_pieces(cut, rates), strategy.pipeline, strategy.split_backward,
      strategy.thoroughness == Thoroughness::guess ? balancing_effort / 16 : balancing_effort);
}

Compiled plan_rules(Graph cut, const std::vector<EachRule>& rules, const Strategy& strategy,
                    const Rates& rates, const Machine& machine) {
  const Variants variants = match_variants(cut, rules, strategy.pipeline);
  return plan_jobs(form_jobs(std::move(cut), variants), strategy, rates, machine);
}

// Memory that the rules leave may serve waiting W jobs better, and a searched order may hold fewer
// microbatches than the listed one. So rules are fitted to a few budgets, and the steps compared.
std::vector<EachRule> fit_rules(const Graph& cut, const LayerCounts& layers,
                                const Strategy& strategy, const Rates& rates,
                                const Machine& machine) {
  // With splitting, W jobs wait only where there is room, so what must fit is the whole jobs'
  // order.
  Pipeline pipeline = strategy.pipeline;
  if (strategy.split_backward) {
    for (std::vector<Job>& jobs : pipeline.order) drop_weight_jobs(jobs, JobKind::backward);
  }
  const auto probe = [&](const std::vector<EachRule>& rules) {
    const Graph graph = form_jobs(cut, match_variants(cut, rules, strategy.pipeline));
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
  Score best_score;
  for (const double share : shares) {
    std::vector<EachRule> rules = fitter.fit(strategy.memory_bytes, share);
    const Compiled tried = plan_rules(cut, rules, hasty, rates, machine);
    const Score score = tried.score();
    if (best_score <= score) continue;
    best_score = score;
    best = std::move(rules);
  }
  return best;
}

Compiled plan_cut(const Graph& graph, const LayerCounts& layers, const Strategy& strategy,
                  const Rates& rates, const Machine& machine) {
  Graph cut = cut_stages(graph, layers);
  // After the cut, since a segment ends where its stage does.
  const std::vector<EachRule> rules =
      strategy.fit ? fit_rules(cut, layers, strategy, rates, machine) : strategy.recompute;
  Compiled compiled = plan_rules(std::move(cut), rules, strategy, rates, machine);
  compiled.layers = layers;
  if (strategy.fit) compiled.fitted = rules;
  return compiled;
}

}  // namespace

// The first that suits the rules and fits, or else the one that takes least memory. A cut's price
// leaves out the replays that `fit` adds to it, so then all are tried, and one more
// that is balanced with the best one's rules.
Compiled choose_plan(const Graph& graph, const Strategy& strategy, const Rates& rates,
                     const Machine& machine) {
  const std::vector<LayerCounts> cuts = choose_layers(graph, strategy, rates);
  std::optional<Compiled> least;
  const auto consider = [&](Compiled compiled) {
    if (!least || compiled.score() < least->score()) least = std::move(compiled);
    return least->fits() && (!strategy.fit || least->fitted->empty());
  };
  for (size_t i = 0; i + 1 < cuts.size(); ++i) {
    try {
      if (consider(plan_cut(graph, cuts[i], strategy, rates, machine))) return std::move(*least);
    } catch (const Diagnostic&) {  // NOLINT(bugprone-empty-catch)
      // A rule that names a stage may match nothing in this cut. The last one reports any mistake.
    }
  }
  if (!strategy.fit) {
    consider(plan_cut(graph, cuts.back(), strategy, rates, machine));
  } else if (!consider(plan_cut(graph, cuts.back(), strategy, rates, machine))) {
    Strategy priced = strategy;
    priced.recompute = *least->fitted;
    const LayerCounts again = choose_layers(graph, priced, rates).front();
    if (std::ranges::count(cuts, again) == 0)
      consider(plan_cut(graph, again, strategy, rates, machine));
  }
  return std::move(*least);
}

}  // namespace ppl
