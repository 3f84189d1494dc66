#include "interp/compiler/search/fit_plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/search/choose_cut.h"
#include "interp/compiler/search/fit_recompute.h"

namespace ppl {
namespace {

// It keeps the refining to a fraction of a second, and counts the nodes and jobs of the plans
// assembled.
constexpr int64_t refining_effort = 250'000;

class Fitting {
 public:
  Fitting(const Graph& graph, const Request& request, const CompileOptions& options)
      : graph_(graph),
        request_(request),
        strategy_(request.strategy),
        options_(options),
        whole_(strategy_.pipeline) {
    // With splitting, W jobs wait only where there is room, so what must fit is the whole jobs'
    // order.
    if (!request.split_backward) return;
    for (std::vector<Job>& jobs : whole_.order) drop_weight_jobs(jobs, JobKind::backward);
  }

  Compiled choose() && {
    for (const LayerCounts& layers : list_cuts(graph_, strategy_.recompute, request_, options_)) {
      try_cut(layers);
      if (unhindered_) return std::move(best_);
    }
    // Those cuts were priced without replays.
    try_cut(list_cuts(graph_, *best_.fitted, request_, options_).front());
    if (options_.thoroughness == Thoroughness::report && !searches_order()) refine();
    return std::move(best_);
  }

 private:
  using Rules = RuleFitter::Rules;
  using Model = RuleFitter::Model;

  bool searches_order() const { return !request_.patterns.empty(); }

  void try_cut(const LayerCounts& layers) {
    if (tried_.insert(layers).second) fit(layers, Model::at_peak, false);
  }

  // Looks harder at the best cut, and then moves single layers, between near stages first.
  void refine() {
    spent_ = 0;
    const int stages = request_.balance ? strategy_.pipeline.stages() : 0;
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
    const Costs costs = estimate_costs(graph, options_.rates, whole_.stages());
    std::vector<int64_t> peaks;
    for (const RankUsage& rank :
         assemble(graph, whole_, costs, strategy_, options_.machine).ranks) {
      peaks.push_back(rank.memory.peak());
    }
    return peaks;
  }

  void fit(const LayerCounts& layers, Model model, bool hard) {
    const Graph cut = cut_stages(graph_, layers);
    const bool uses_room = request_.split_backward || searches_order();
    if (std::ranges::max(probe(cut, {})) <= strategy_.memory_bytes) {
      const Score plain = consider(cut, layers, {});
      if (!uses_room || plain <= score_with_room(cut)) {
        unhindered_ = tried_.size() == 1;
        return;
      }
    }
    if (!sites_) sites_ = list_sites(cut, options_.rates);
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
      for (const Rules& rules : candidates) scores.push_back(score_hastily(cut, rules, request_));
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

  Score score_hastily(const Graph& cut, const Rules& rules, Request request) const {
    request.search_effort /= 8;
    return score_of(plan_rules(cut, rules, request, options_));
  }

  // With no recompute, if memory were no object.
  Score score_with_room(const Graph& cut) const {
    Request roomy = request_;
    roomy.strategy.memory_bytes = int64_t{1} << 61;
    return score_hastily(cut, {}, std::move(roomy));
  }

  // Of two that are equally fast, the earlier stays, which recomputes less.
  Score consider(const Graph& cut, const LayerCounts& layers, const Rules& rules) {
    spent_ += (request_.split_backward ? 4 : 1) * plan_effort();
    Compiled compiled = plan_rules(cut, rules, request_, options_);
    const Score score = score_of(compiled);
    if (!best_.fitted || score < score_of(best_)) {
      best_ = std::move(compiled);
      best_.layers = layers;
      best_.fitted = rules;
    }
    return score;
  }

  const Graph& graph_;
  const Request& request_;
  const Strategy& strategy_;
  const CompileOptions& options_;
  Pipeline whole_;
  std::optional<std::vector<Site>> sites_;  // The same in every cut.
  std::set<LayerCounts> tried_;
  int64_t spent_ = 0;
  bool unhindered_ = false;  // Memory costs the first cut no time.
  Compiled best_;            // None yet, unless it has `fitted` rules.
};

}  // namespace

Compiled fit_plan(const Graph& graph, const Request& request, const CompileOptions& options) {
  if (request.strategy.halves) {
    throw Diagnostic(request.strategy.layers_span, "`fit` needs stages of whole layers")
        .help("use `layers = balanced`, or write recompute rules in place of `fit`");
  }
  return Fitting(graph, request, options).choose();
}

}  // namespace ppl
