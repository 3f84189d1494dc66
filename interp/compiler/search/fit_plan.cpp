#include "interp/compiler/search/fit_plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/search/balance_layers.h"
#include "interp/compiler/search/choose_cut.h"
#include "interp/compiler/search/fit_recompute.h"

namespace ppl {
namespace {

// The nodes and jobs of the plans that refining may assemble, which keeps it to a fraction of a
// second.
constexpr int64_t refining_effort = 250'000;

class Fitting {
 public:
  Fitting(const Graph& graph, const Request& request, const CompileOptions& options)
      : graph_(graph),
        request_(request),
        strategy_(request.strategy),
        options_(options),
        unsplit_(strategy_.pipeline),
        candidates_(graph, request, options) {
    // With splitting, W jobs wait only where there is room, so what must fit is the order with
    // whole backward jobs.
    if (!request.split_backward) return;
    for (std::vector<Job>& jobs : unsplit_.order) drop_weight_jobs(jobs, JobKind::backward);
  }

  // Whole layers come first, and then the cuts that may end a stage inside a layer.
  Compiled choose() && {
    const Balancer without_replays(graph_, {}, request_, options_);
    const std::vector<StageSizes> cuts = without_replays.by_layers();
    if (try_cut(cuts.front())) {
      try_finer_cuts(without_replays);
      return std::move(candidates_.best());
    }
    for (const StageSizes& sizes : cuts) try_cut(sizes);
    const Balancer with_replays(graph_, *candidates_.best().fitted, request_, options_);
    try_cut(with_replays.by_layers().front());
    refine(sublayers_per_layer, refining_effort);
    try_finer_cuts(without_replays);
    try_finer_cuts(with_replays);
    if (request_.balance) refine(1, refining_effort / 3);
    if (!candidates_.best().fits()) try_leanest(StageSizes(candidates_.best().stage_sizes));
    return std::move(candidates_.best());
  }

 private:
  using Rules = RuleFitter::Rules;
  using Assumption = RuleFitter::Assumption;

  // Whether the cut is new, and more memory would make it no faster.
  bool try_cut(const StageSizes& sizes) {
    return tried_.insert(sizes).second && fit(sizes, Assumption::at_peak, false);
  }

  // Fitting is slow, so it stops at the first unless nothing fits yet.
  void try_finer_cuts(const Balancer& balancer) {
    const Compiled& best = candidates_.best();
    for (const StageSizes& sizes : balancer.by_sublayers(best.stage_sizes, best.fits())) {
      try_cut(sizes);
      if (best.fits()) break;
    }
  }

  // Replays on a rank that has room delay its messages, which may free memory on one that hasn't.
  void try_leanest(const StageSizes& sizes) {
    consider(sizes,
             fitter_for(sizes, Assumption::at_peak).fit(0, std::vector(unsplit_.ranks(), 1.0)));
  }

  RuleFitter fitter_for(const StageSizes& sizes, Assumption assumption) {
    return {list_sites(graph_, sizes, options_.rates, known_options_), sizes, strategy_.pipeline,
            assumption, [this, sizes](const Rules& rules) { return probe(sizes, rules); }};
  }

  // Fits the best cut more thoroughly, and then moves `sublayers` at a time, between near stages
  // first.
  void refine(int sublayers, int64_t effort) {
    if (options_.thoroughness != Thoroughness::report || request_.searches_order()) return;
    effort_left_ = effort;
    const int stages = request_.balance ? strategy_.pipeline.stages() : 0;
    for (StageSizes centre; centre != candidates_.best().stage_sizes;) {
      centre = candidates_.best().stage_sizes;
      for (const Assumption assumption :
           {Assumption::at_peak, Assumption::last_layers, Assumption::stagewise}) {
        if (can_afford_a_fit() && refined_.emplace(centre, assumption).second)
          fit(centre, assumption, true);
      }
      for (int distance = 1; distance < stages && can_afford_a_fit(); ++distance) {
        for (int near = 0; near + distance < stages; ++near) {
          for (const auto& [from, to] :
               {std::pair(near, near + distance), {near + distance, near}}) {
            StageSizes sizes = centre;
            sizes[to] += sublayers;
            sizes[from] -= sublayers;
            if (sizes[from] >= 0 && can_afford_a_fit())
              try_cut(skip_missing_middles(graph_, sizes));
          }
        }
      }
    }
  }

  int64_t plan_effort() const {
    return graph_.size() + int64_t{4} * unsplit_.stages() * unsplit_.microbatches;
  }
  bool can_afford_a_fit() const {
    constexpr int64_t plans_of_a_fit = 16;
    return plans_of_a_fit * plan_effort() <= effort_left_;
  }

  // Each rank's peak bytes.
  std::vector<int64_t> probe(const StageSizes& sizes, const Rules& rules) {
    effort_left_ -= plan_effort();
    Graph staged = cut_stages(graph_, sizes);
    const Variants variants = match_variants(staged, rules, strategy_.pipeline);
    const Graph jobs = form_jobs(std::move(staged), variants);
    const Costs costs = estimate_costs(jobs, options_.rates, unsplit_.stages());
    std::vector<int64_t> peaks;
    for (const RankUsage& rank : assemble(jobs, unsplit_, costs, strategy_, options_.machine).ranks)
      peaks.push_back(rank.memory.peak());
    return peaks;
  }

  // Considers a few sets of rules for one cut. Returns whether it needs none, even for speed.
  bool fit(const StageSizes& sizes, Assumption assumption, bool thorough) {
    const int64_t memory_bytes = strategy_.memory_bytes;
    const bool uses_room = request_.split_backward || request_.searches_order();
    if (std::ranges::max(probe(sizes, {})) <= memory_bytes) {
      constexpr int64_t unlimited = int64_t{1} << 61;
      const Score plain = consider(sizes, {});
      if (!uses_room || plain <= candidates_.score_hastily(sizes, {}, unlimited)) return true;
    }
    RuleFitter fitter = fitter_for(sizes, assumption);
    const auto fitted = [&](double share, int near_misses = 0) {
      return fitter.fit(memory_bytes, std::vector(unsplit_.ranks(), share), near_misses);
    };

    // Memory that the rules leave may serve waiting W jobs better, and a searched order may hold
    // fewer microbatches than the listed one. So rules are fitted to a few budgets, and the steps
    // compared.
    if (request_.searches_order()) {
      const std::vector budgets{fitted(1), fitted(0.75), fitted(1.4)};
      std::vector<Score> scores;
      for (const Rules& rules : budgets)
        scores.push_back(candidates_.score_hastily(sizes, rules, memory_bytes));
      consider(sizes, budgets[std::ranges::min_element(scores) - scores.begin()]);
      return false;
    }
    constexpr int near_misses = 8;
    const Score fullest = consider(sizes, fitted(1, thorough ? near_misses : 0));
    if (uses_room && thorough) share_rank_by_rank(sizes, fitter, fullest);
    if (uses_room && !thorough) {
      for (const double share : {0.85, 0.6}) consider(sizes, fitted(share));
    }
    return false;
  }

  // Tries lower budgets on each rank in turn, and keeps those that shorten the step. The early
  // ranks have time to spare for replays, and most need of room for W jobs.
  void share_rank_by_rank(const StageSizes& sizes, RuleFitter& fitter, Score best) {
    std::vector<double> shares(unsplit_.ranks(), 1);
    for (double& own : shares) {
      for (const double share : {0.9, 0.75, 0.5, 0.25, 0.0}) {
        if (!can_afford_a_fit()) return;
        const double before = std::exchange(own, share);
        const Score score = consider(sizes, fitter.fit(strategy_.memory_bytes, shares));
        if (score >= best) own = before;
        best = std::min(best, score);
      }
    }
  }

  Score consider(const StageSizes& sizes, const Rules& rules) {
    effort_left_ -= (request_.split_backward ? 4 : 1) * plan_effort();
    return candidates_.consider(sizes, rules);
  }

  const Graph& graph_;
  const Request& request_;
  const Strategy& strategy_;
  const CompileOptions& options_;
  Pipeline unsplit_;
  Candidates candidates_;
  KnownOptions known_options_;
  std::set<StageSizes> tried_;
  std::set<std::pair<StageSizes, Assumption>> refined_;
  int64_t effort_left_ = 0;  // For refining.
};

}  // namespace

Compiled fit_plan(const Graph& graph, const Request& request, const CompileOptions& options) {
  return Fitting(graph, request, options).choose();
}

}  // namespace ppl
