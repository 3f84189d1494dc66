#include "interp/compiler/search/fit_plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "interp/compiler/cost/estimate_costs.h"
#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/schedule/schedule_weight_jobs.h"
#include "interp/compiler/search/balance_layers.h"
#include "interp/compiler/search/choose_cut.h"
#include "interp/compiler/search/fit_recompute.h"

namespace ppl {
namespace {

// The nodes and jobs of the plans that refining may assemble, which keeps it to a fraction of a
// second.
constexpr int64_t refining_effort = 110'000;

// Of one microbatch, on all stages.
double work_of(const Costs& costs) {
  double seconds = 0;
  for (const StageCost& cost : costs.stages)
    seconds += cost.forward_seconds + cost.seconds(JobKind::backward);
  return seconds;
}

class Fitting {
 public:
  Fitting(const Graph& graph, const Request& request, const CompileOptions& options)
      : graph_(graph),
        request_(request),
        strategy_(request.strategy),
        options_(options),
        unsplit_(strategy_.pipeline),
        even_(size_stages(graph, strategy_)),
        without_replays_(graph, {}, request, options),
        candidates_(graph, request, options) {
    // With splitting, W jobs wait only where there is room, so what must fit is the order with
    // whole backward jobs.
    if (!request.split_backward) return;
    for (std::vector<Job>& jobs : unsplit_.order) drop_weight_jobs(jobs, JobKind::backward);
  }

  // Whole layers come first, and then the cuts that may end a stage inside a layer.
  Compiled choose() && {
    const std::vector<StageSizes> cuts = without_replays_.by_layers();
    if (try_cut(cuts.front())) {
      try_finer_cuts(without_replays_);
      try_plain_rules();
      return std::move(candidates_.best());
    }
    for (const StageSizes& sizes : cuts) try_cut(sizes);
    const Balancer with_replays(graph_, *candidates_.best().fitted, request_, options_);
    try_cut(with_replays.by_layers().front());
    refine(sublayers_per_layer);
    try_finer_cuts(without_replays_);
    try_finer_cuts(with_replays);
    try_plain_rules();
    if (request_.balance) refine(1);
    try_fewer_keeps();
    try_offloading(StageSizes(candidates_.best().stage_sizes));
    if (!candidates_.best().fits()) try_leanest(StageSizes(candidates_.best().stage_sizes));
    return std::move(candidates_.best());
  }

 private:
  using Rules = RuleFitter::Rules;
  using Assumption = RuleFitter::Assumption;

  // Under `auto` it is the search with each of stdlib's schedules that is thorough.
  bool is_thorough() const {
    return options_.thoroughness == Thoroughness::report && !request_.searches_order();
  }

  // Whether the cut is new, and more memory would make it no faster.
  bool try_cut(const StageSizes& sizes) {
    if (!tried_.insert(sizes).second) return false;
    if (tried_.size() > 1 && !request_.searches_order() && candidates_.best().fits()) {
      // Replays only add to this, so most cuts are ruled out without a plan.
      effort_left_ -= plan_effort() / 4;
      const Costs costs = estimate_costs(form(sizes, {}), options_.rates, unsplit_.stages());
      if (estimate_makespan(strategy_.pipeline, costs, request_.split_backward) >
          candidates_.best().assembly.timeline.makespan * (1 + least_gain_inside_a_layer))
        return false;
    }
    return fit(sizes, Assumption::at_peak, false);
  }

  // Plans them as if the program had them, unless the even cut shows them to be hopeless on any: by
  // the ranks' mean work or their mean memory. Their cuts may suit fitted rules too.
  void try_plain_rules() {
    if (!is_thorough()) return;
    std::vector<Rules> lists = list_plain_rules(graph_);
    lists.emplace(lists.begin());
    for (const Rules& rules : lists) {
      try {
        if (candidates_.best().fits() && is_hopeless(rules)) continue;
        Request plain = request_;
        plain.fit = false;
        plain.strategy.recompute = rules;
        Compiled plan = choose_cut(graph_, plain, options_);
        plan.fitted = rules;
        try_cut(plan.stage_sizes);
        candidates_.consider(std::move(plan));
      } catch (const Diagnostic&) {  // NOLINT(bugprone-empty-catch)
        // They match nothing in this model.
      }
    }
  }

  bool is_hopeless(const Rules& rules) {
    const Graph jobs = form(even_, rules);
    const Costs costs = estimate_costs(jobs, options_.rates, unsplit_.stages());
    if (work_of(costs) * unsplit_.microbatches / unsplit_.ranks() > candidates_.best().step.seconds)
      return true;
    double bytes = 0;
    for (const int64_t peak : peaks(jobs, costs)) bytes += static_cast<double>(peak);
    return bytes / unsplit_.ranks() > 1.1 * static_cast<double>(strategy_.memory_bytes);
  }

  // Fitting is slow, so it stops at the first unless nothing fits yet.
  void try_finer_cuts(const Balancer& balancer) {
    const Compiled& best = candidates_.best();
    for (const StageSizes& sizes : balancer.by_sublayers(best.stage_sizes, best.fits())) {
      try_cut(sizes);
      if (best.fits()) break;
    }
  }

  // The fitter prices each op alone, but to keep one may break up a fused kernel, and so cost time.
  void try_fewer_keeps() {
    if (!is_thorough()) return;
    const auto text_of = [](const KeepRule& keep) { return std::string(keep.span.text()); };
    std::set<std::string> keeps;
    for (const EachRule& rule : *candidates_.best().fitted) {
      for (const KeepRule& keep : rule.keeps) keeps.insert(text_of(keep));
    }
    effort_left_ = refining_effort / 4;
    for (const std::string& dropped : keeps) {
      if (effort_left_ < plan_effort()) return;
      Rules rules = *candidates_.best().fitted;
      for (EachRule& rule : rules)
        std::erase_if(rule.keeps, [&](const KeepRule& keep) { return text_of(keep) == dropped; });
      consider(StageSizes(candidates_.best().stage_sizes), rules);
    }
  }

  // Replays on a rank that has room delay its messages, which may free memory on one that hasn't.
  void try_leanest(const StageSizes& sizes) {
    consider(sizes,
             fitter_for(sizes, Assumption::at_peak).fit(0, std::vector(unsplit_.ranks(), 1.0)));
  }

  // Offloads every nth layer of each stage, for the least n at which the layers that follow hide
  // the copies, and fits rules beside that. The ranks of a CPU have no other memory to go to.
  void try_offloading(const StageSizes& sizes) {
    constexpr int sparsest = 8;
    constexpr double hidden_within = 1.01;
    const Compiled& best = candidates_.best();
    if (!options_.rates.overlaps() || options_.thoroughness == Thoroughness::guess ||
        (best.fits() && best.fitted->empty()))
      return;
    const double plain_seconds =
        work_of(estimate_costs(form(sizes, {}), options_.rates, unsplit_.stages()));
    for (int n = 1; n <= sparsest; n += 1 + n / 4) {
      const Rules rules = offload_every(n, sizes);
      if (rules.empty()) return;
      const Graph jobs = form(sizes, rules);
      const Costs costs = estimate_costs(jobs, options_.rates, unsplit_.stages());
      if (work_of(costs) > hidden_within * plain_seconds ||
          assemble(jobs, unsplit_, costs, strategy_, options_.machine).host_bytes() >
              strategy_.host_memory_bytes)
        continue;
      offloads_ = rules;
      fit(sizes, Assumption::at_peak, false);
      return;
    }
  }

  Rules offload_every(int n, const StageSizes& sizes) const {
    std::vector<int> layers;
    int end = 0;  // In sublayers.
    for (const int size : sizes) {
      const int first = (end + 1) / sublayers_per_layer;
      end += size;
      for (int layer = first; layer + n < end / sublayers_per_layer; layer += n)
        layers.push_back(layer);
    }
    const Rules whole_layers = list_plain_rules(graph_).front();
    if (layers.empty() || whole_layers.size() != 1) return {};
    return {write_offload(whole_layers[0].target.text, layers)};
  }

  Rules with_offloads(Rules rules) const {
    rules.insert(rules.end(), offloads_.begin(), offloads_.end());
    return rules;
  }

  RuleFitter fitter_for(const StageSizes& sizes, Assumption assumption) {
    return {list_sites(graph_, sizes, options_.rates, known_options_), sizes, strategy_.pipeline,
            assumption, [this, sizes](const Rules& rules) { return probe(sizes, rules); }};
  }

  // Fits the best cut more thoroughly, and then moves `sublayers` at a time.
  void refine(int sublayers) {
    if (!is_thorough()) return;
    effort_left_ = refining_effort;
    for (StageSizes centre; centre != candidates_.best().stage_sizes;) {
      centre = candidates_.best().stage_sizes;
      for (const Assumption assumption :
           {Assumption::at_peak, Assumption::last_layers, Assumption::stagewise}) {
        if (can_afford_a_fit() && refined_.emplace(centre, assumption).second)
          fit(centre, assumption, true);
      }
      if (!request_.balance || !can_afford_a_fit()) return;
      for (const auto& [seconds, sizes] : neighbours(centre, sublayers)) {
        if (can_afford_a_fit()) try_cut(sizes);
      }
    }
  }

  // Those that seem fastest come first.
  std::set<std::pair<double, StageSizes>> neighbours(const StageSizes& centre,
                                                     int sublayers) const {
    constexpr size_t farthest = 8;
    std::set<std::pair<double, StageSizes>> cuts;
    for (size_t from = 0; from < centre.size(); ++from) {
      for (size_t to = from - std::min(from, farthest);
           to < std::min(centre.size(), from + farthest + 1); ++to) {
        if (to == from || centre[from] < sublayers) continue;
        StageSizes sizes = centre;
        sizes[from] -= sublayers;
        sizes[to] += sublayers;
        sizes = skip_missing_middles(graph_, std::move(sizes));
        cuts.emplace(without_replays_.seconds(sizes), sizes);
      }
    }
    return cuts;
  }

  int64_t plan_effort() const {
    return graph_.size() + int64_t{4} * unsplit_.stages() * unsplit_.microbatches;
  }
  bool can_afford_a_fit() const {
    constexpr int64_t plans_of_a_fit = 16;
    return plans_of_a_fit * plan_effort() <= effort_left_;
  }

  Graph form(const StageSizes& sizes, const Rules& rules) const {
    Graph staged = cut_stages(graph_, sizes);
    const Variants variants = match_variants(staged, with_offloads(rules), strategy_.pipeline);
    return form_jobs(std::move(staged), variants);
  }

  // Of each rank.
  std::vector<int64_t> peaks(const Graph& jobs, const Costs& costs) const {
    std::vector<int64_t> bytes;
    for (const RankUsage& rank : assemble(jobs, unsplit_, costs, strategy_, options_.machine).ranks)
      bytes.push_back(rank.memory.peak());
    return bytes;
  }

  std::vector<int64_t> probe(const StageSizes& sizes, const Rules& rules) {
    effort_left_ -= plan_effort();
    const Graph jobs = form(sizes, rules);
    return peaks(jobs, estimate_costs(jobs, options_.rates, unsplit_.stages()));
  }

  // Considers a few sets of rules for one cut. Returns whether it needs none, even for speed.
  bool fit(const StageSizes& sizes, Assumption assumption, bool thorough) {
    const int64_t memory_bytes = strategy_.memory_bytes;
    const bool uses_room = request_.split_backward || request_.searches_order();
    if (std::ranges::max(probe(sizes, {})) <= memory_bytes) {
      constexpr int64_t unlimited = int64_t{1} << 61;
      const Score plain = consider(sizes, {});
      if (!uses_room || plain <= candidates_.score_hastily(sizes, offloads_, unlimited))
        return true;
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
        scores.push_back(candidates_.score_hastily(sizes, with_offloads(rules), memory_bytes));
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
    return candidates_.consider(sizes, with_offloads(rules));
  }

  const Graph& graph_;
  const Request& request_;
  const Strategy& strategy_;
  const CompileOptions& options_;
  Pipeline unsplit_;
  StageSizes even_;  // Or the cut that the program lists.
  Balancer without_replays_;
  Candidates candidates_;
  KnownOptions known_options_;
  Rules offloads_;  // They go with all the rules that are fitted from then on.
  std::set<StageSizes> tried_;
  std::set<std::pair<StageSizes, Assumption>> refined_;
  int64_t effort_left_ = 0;  // For refining.
};

}  // namespace

Compiled fit_plan(const Graph& graph, const Request& request, const CompileOptions& options) {
  return Fitting(graph, request, options).choose();
}

}  // namespace ppl
