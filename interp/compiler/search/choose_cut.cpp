#include "interp/compiler/search/choose_cut.h"

#include <algorithm>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/search/balance_layers.h"
#include "interp/compiler/search/choose_order.h"

namespace ppl {
namespace {

Score score_of(const Compiled& plan) {
  Score score = outcome_of(plan).score(plan.memory_bytes);
  // Nobody has to write the rules that `fit` chooses.
  if (!plan.fitted && ends_inside_a_layer(plan.stage_sizes))
    score.amount /= 1 - least_gain_inside_a_layer;
  return score;
}

}  // namespace

Outcome outcome_of(const Compiled& plan) { return {plan.step.seconds, plan.assembly.peak_bytes()}; }

Compiled Candidates::plan(const StageSizes& sizes, const std::vector<EachRule>& rules,
                          const Request& request) const {
  const Strategy& strategy = request.strategy;
  Graph staged = cut_stages(graph_, sizes);
  const Variants variants = match_variants(staged, rules, strategy.pipeline);
  Compiled compiled{.graph = form_jobs(std::move(staged), variants),
                    .stage_sizes = sizes,
                    .memory_bytes = strategy.memory_bytes};
  if (request.fit) compiled.fitted = rules;
  const Graph& jobs = compiled.graph;
  compiled.costs = estimate_costs(jobs, options_.rates, strategy.pipeline.stages());
  compiled.assembly = choose_order(jobs, compiled.costs, request, options_.rates, options_.machine);
  compiled.step = estimate_step(jobs, compiled.assembly, compiled.costs, options_.rates);
  return compiled;
}

Score Candidates::consider(const StageSizes& sizes, const std::vector<EachRule>& rules) {
  // Searching for an order takes seconds, so a finer cut must first show that it is worth them.
  if (best_ && request_.searches_order() && ends_inside_a_layer(sizes) &&
      sizes != best_->stage_sizes) {
    const Score hasty = score_hastily(sizes, rules, request_.strategy.memory_bytes);
    if (hasty >= score_of(*best_)) return hasty;
  }
  return consider(plan(sizes, rules, request_));
}

Score Candidates::consider(Compiled compiled) {
  const Score score = score_of(compiled);
  if (!best_ || score < score_of(*best_)) best_ = std::move(compiled);
  return score;
}

Score Candidates::score_hastily(const StageSizes& sizes, const std::vector<EachRule>& rules,
                                int64_t memory_bytes) const {
  Request request = request_;
  request.search_effort /= 8;
  request.strategy.memory_bytes = memory_bytes;
  return score_of(plan(sizes, rules, request));
}

Compiled choose_cut(const Graph& graph, const Request& request, const CompileOptions& options) {
  const std::vector<EachRule>& rules = request.strategy.recompute;
  const Balancer balancer(graph, rules, request, options);
  Candidates candidates(graph, request, options);
  const std::vector<StageSizes> whole = balancer.by_layers();
  const auto fits = [&](const StageSizes& sizes) {
    try {
      return !candidates.consider(sizes, rules).overflows;
    } catch (const Diagnostic&) {
      // A rule that names a stage may match nothing in one cut. The even one reports any mistake.
      if (&sizes == &whole.back()) throw;
      return false;
    }
  };
  const bool whole_fits = std::ranges::any_of(whole, fits);
  std::ranges::for_each(balancer.by_sublayers(candidates.best().stage_sizes, whole_fits), fits);
  return std::move(candidates.best());
}

}  // namespace ppl
