#include "interp/compiler/search/choose_plan.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/jobs/replay.h"
#include "interp/compiler/meaning/halve_layers.h"
#include "interp/compiler/search/balance_layers.h"
#include "interp/compiler/search/fit_recompute.h"

namespace ppl {
namespace {

// It keeps the search to a fraction of a second.
constexpr int64_t balancing_effort = 4'000'000;
// Likewise for refining what `fit` has found. It counts the nodes and jobs of the plans assembled.
constexpr int64_t refining_effort = 250'000;

// The cuts to try, best first.
std::vector<LayerCounts> choose_layers(const Graph& graph, const Strategy& strategy,
                                       const Rates& rates) {
  const int stages = strategy.pipeline.stages();
  if (const auto* counts = std::get_if<LayerCounts>(&strategy.layers)) {
    const int64_t placed = std::accumulate(counts->begin(), counts->end(), int64_t{0});
    if (placed == graph.layer_pieces()) return {keep_whole(graph, *counts, &strategy.layers_span)};
    throw Diagnostic(strategy.layers_span,
                     "`pipeline.layers` places {} layers, but the model has {}",
                     static_cast<double>(placed) / graph.pieces_per_layer, graph.layers);
  }
  if (graph.layers == 0 && stages > 1) {
    throw Diagnostic(strategy.span, "the model has no list of layers to cut into {} stages", stages)
        .help("bind one in the model, as in `let layers = [block(dim) for i in 0..n]`");
  }
  const LayerCounts even = keep_whole(graph, even_layers(graph.layer_pieces(), stages));
  if (std::get<LayerRule>(strategy.layers) == LayerRule::even || strategy.pipeline.ranks() == 1) {
    return {even};
  }
  // A layer's price includes its replays, which are taken from the even cut.
  Graph cut = cut_stages(graph, even);
  const auto marks = match_rules(cut, strategy.recompute, ranks_of_stages(strategy.pipeline));
  cut = replay(std::move(cut), marks);
  // It divides into I and W as it would on any stage but the first.
  cut = divide_jobs(cut_stages(std::move(cut), {0, graph.layer_pieces()}));
  std::vector<LayerCounts> cuts = (strategy.halves ? balance_halves : balance_layers)(
      estimate_pieces(cut, rates), strategy.pipeline, strategy.split_backward,
      strategy.thoroughness == Thoroughness::guess ? balancing_effort / 16 : balancing_effort);
  for (LayerCounts& counts : cuts) counts = keep_whole(graph, std::move(counts));
  return cuts;
}

Compiled plan_rules(Graph cut, const std::vector<EachRule>& rules, const Strategy& strategy,
                    const Rates& rates, const Machine& machine) {
  const Variants variants = match_variants(cut, rules, strategy.pipeline);
  return plan_jobs(form_jobs(std::move(cut), variants), strategy, rates, machine);
}

// The first cut that suits the rules and fits, or with halves the fastest. If none fits, the one
// that takes least memory.
Compiled choose_cut(const Graph& graph, const Strategy& strategy, const Rates& rates,
                    const Machine& machine) {
  const std::vector<LayerCounts> cuts = choose_layers(graph, strategy, rates);
  std::optional<Compiled> best;
  for (const LayerCounts& layers : cuts) {
    try {
      // After the cut, since a segment ends where its stage does.
      Compiled compiled =
          plan_rules(cut_stages(graph, layers), strategy.recompute, strategy, rates, machine);
      compiled.layers = layers;
      if (!best || compiled.score() < best->score()) best = std::move(compiled);
      // The pieces' prices overlook what overlaps between halves, so only whole plans can tell.
      if (best->fits() && !strategy.halves) break;
    } catch (const Diagnostic&) {
      // A rule that names a stage may match nothing in one cut. The last reports any mistake.
      if (&layers == &cuts.back()) throw;
    }
  }
  return std::move(best).value();
}

// Chooses the cut and the rules together.
class Fitting {
 public:
  Fitting(const Graph& graph, const Strategy& strategy, const Rates& rates, const Machine& machine)
      : graph_(graph),
        strategy_(strategy),
        rates_(rates),
        machine_(machine),
        whole_(strategy.pipeline) {
    // With splitting, W jobs wait only where there is room, so what must fit is the whole jobs'
    // order.
    if (!strategy.split_backward) return;
    for (std::vector<Job>& jobs : whole_.order) drop_weight_jobs(jobs, JobKind::backward);
  }

  Compiled choose() && {
    for (const LayerCounts& layers : choose_layers(graph_, strategy_, rates_)) {
      try_cut(layers);
      if (unhindered_) return std::move(best_);
    }
    // Those cuts were priced without replays.
    Strategy priced = strategy_;
    priced.recompute = *best_.fitted;
    try_cut(choose_layers(graph_, priced, rates_).front());
    if (strategy_.thoroughness == Thoroughness::report && !searches_order()) refine();
    return std::move(best_);
  }

 private:
  using Rules = RuleFitter::Rules;
  using Model = RuleFitter::Model;

  bool searches_order() const { return !strategy_.patterns.empty(); }

  void try_cut(const LayerCounts& layers) {
    if (tried_.insert(layers).second) fit(layers, Model::at_peak, false);
  }

  // Looks harder at the best cut, and then moves single layers, between near stages first.
  void refine() {
    spent_ = 0;
    const bool may_move = strategy_.layers == decltype(strategy_.layers)(LayerRule::balanced) &&
                          strategy_.pipeline.ranks() > 1;
    const int stages = may_move ? strategy_.pipeline.stages() : 0;
    for (LayerCounts centre; centre != best_.layers;) {
      centre = best_.layers;
      for (const Model model : {Model::at_peak, Model::last_layers, Model::stagewise}) {
        if (can_afford_a_fit()) fit(centre, model, true);
      }
      for (int distance = 1; distance < stages && can_afford_a_fit(); ++distance) {
        for (int near = 0; near + distance < stages; ++near) {
          for (const auto& [from, to] :
               {std::pair(near, near + distance), {near + distance, near}}) {
            LayerCounts layers = centre;
            ++layers[to];
            if (layers[from]-- > 0 && can_afford_a_fit()) try_cut(layers);
          }
        }
      }
    }
  }

  int64_t plan_effort() const {
    return graph_.size() + int64_t{4} * whole_.stages() * whole_.microbatches;
  }
  bool can_afford_a_fit() const {
    constexpr int64_t plans_of_a_fit = 16;
    return spent_ + plans_of_a_fit * plan_effort() <= refining_effort;
  }

  std::vector<int64_t> probe(const Graph& cut, const Rules& rules) {
    spent_ += plan_effort();
    const Graph graph = form_jobs(cut, match_variants(cut, rules, strategy_.pipeline));
    const Costs costs = estimate_costs(graph, rates_, whole_.stages());
    std::vector<int64_t> peaks;
    for (const RankUsage& rank : assemble(graph, whole_, costs, strategy_, machine_).ranks) {
      peaks.push_back(rank.memory.peak());
    }
    return peaks;
  }

  void fit(const LayerCounts& layers, Model model, bool hard) {
    const Graph cut = cut_stages(graph_, layers);
    const bool uses_room = strategy_.split_backward || searches_order();
    if (std::ranges::max(probe(cut, {})) <= strategy_.memory_bytes) {
      const Score plain = consider(cut, layers, {});
      if (!uses_room || plain <= score_with_room(cut)) {
        unhindered_ = tried_.size() == 1;
        return;
      }
    }
    if (!sites_) sites_ = list_sites(cut, rates_);
    RuleFitter fitter(*sites_, layers, strategy_.pipeline, model,
                      [&](const Rules& rules) { return probe(cut, rules); });
    const auto fitted = [&](double share, int long_shots = 0) {
      return fitter.fit(strategy_.memory_bytes, std::vector(whole_.ranks(), share), long_shots);
    };

    // Memory that the rules leave may serve waiting W jobs better, and a searched order may hold
    // fewer microbatches than the listed one. So rules are fitted to a few budgets, and the steps
    // compared.
    if (searches_order()) {
      const std::vector candidates{fitted(1), fitted(0.75), fitted(1.4)};
      std::vector<Score> scores;
      for (const Rules& rules : candidates) scores.push_back(score_hastily(cut, rules, strategy_));
      consider(cut, layers, candidates[std::ranges::min_element(scores) - scores.begin()]);
      return;
    }
    constexpr int long_shots = 8;
    const Score fullest = consider(cut, layers, fitted(1, hard ? long_shots : 0));
    if (!uses_room) return;
    if (hard) return share_rank_by_rank(cut, layers, fitter, fullest);
    for (const double share : {0.85, 0.6}) consider(cut, layers, fitted(share));
  }

  // The early ranks have time to spare for replays, and most need of room for W jobs.
  void share_rank_by_rank(const Graph& cut, const LayerCounts& layers, RuleFitter& fitter,
                          Score best) {
    std::vector<double> shares(whole_.ranks(), 1);
    for (double& own : shares) {
      for (const double share : {0.9, 0.75, 0.5, 0.25, 0.0}) {
        if (!can_afford_a_fit()) return;
        const double before = std::exchange(own, share);
        const Score score = consider(cut, layers, fitter.fit(strategy_.memory_bytes, shares));
        if (score >= best) own = before;
        best = std::min(best, score);
      }
    }
  }

  Score score_hastily(const Graph& cut, const Rules& rules, Strategy strategy) const {
    strategy.search_effort /= 8;
    return plan_rules(cut, rules, strategy, rates_, machine_).score();
  }

  // With no recompute, if memory were no object.
  Score score_with_room(const Graph& cut) const {
    Strategy roomy = strategy_;
    roomy.memory_bytes = int64_t{1} << 61;
    return score_hastily(cut, {}, std::move(roomy));
  }

  // Of two that are equally fast, the earlier stays, which recomputes less.
  Score consider(const Graph& cut, const LayerCounts& layers, const Rules& rules) {
    spent_ += (strategy_.split_backward ? 4 : 1) * plan_effort();
    Compiled compiled = plan_rules(cut, rules, strategy_, rates_, machine_);
    const Score score = compiled.score();
    if (!best_.fitted || score < best_.score()) {
      best_ = std::move(compiled);
      best_.layers = layers;
      best_.fitted = rules;
    }
    return score;
  }

  const Graph& graph_;
  const Strategy& strategy_;
  const Rates& rates_;
  const Machine& machine_;
  Pipeline whole_;
  std::optional<std::vector<Site>> sites_;  // The same in every cut.
  std::set<LayerCounts> tried_;
  int64_t spent_ = 0;
  bool unhindered_ = false;  // Memory costs the first cut no time.
  Compiled best_;            // None yet, unless it has `fitted` rules.
};

}  // namespace

Compiled choose_plan(const Graph& graph, const Strategy& strategy, const Rates& rates,
                     const Machine& machine) {
  if (strategy.fit && strategy.halves) {
    throw Diagnostic(strategy.layers_span, "`fit` needs stages of whole layers")
        .help("use `layers = balanced`, or write recompute rules in place of `fit`");
  }
  return strategy.fit ? Fitting(graph, strategy, rates, machine).choose()
                      : choose_cut(graph, strategy, rates, machine);
}

}  // namespace ppl
