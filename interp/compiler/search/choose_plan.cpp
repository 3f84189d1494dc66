#include "interp/compiler/search/choose_plan.h"

#include <algorithm>
#include <utility>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/search/choose_cut.h"
#include "interp/compiler/search/fit_plan.h"

namespace ppl {
namespace {

// The same program with less left open: with each of stdlib's schedules for `auto`, and otherwise
// without splitting. Each may suit another cut and other rules.
std::vector<Request> plainer_requests(const Request& request) {
  std::vector<Request> plainer;
  for (Order pattern : request.patterns) {
    if (!request.split_backward) {
      for (std::vector<Job>& jobs : pattern) drop_weight_jobs(jobs, JobKind::backward);
    }
    const auto order_of = [](const Request& other) { return other.strategy.pipeline.order; };
    if (std::ranges::count(plainer, pattern, order_of) > 0) continue;
    Request& fixed = plainer.emplace_back(request);
    fixed.strategy.pipeline.order = std::move(pattern);
    fixed.patterns.clear();
  }
  if (plainer.empty() && request.split_backward && (request.balance || request.fit))
    plainer.emplace_back(request).split_backward = false;
  return plainer;
}

// Fitting with each schedule takes long, so a quick fit rules out those that are far behind. A
// better cut gains at most part of the bubble, and better rules little.
bool is_hopeless(const Graph& graph, const Request& request, CompileOptions options,
                 const Compiled& found) {
  options.thoroughness = Thoroughness::guess;
  const Compiled quick = fit_plan(graph, request, options);
  if (!quick.fits()) return quick.assembly.peak_bytes() / 3 > quick.memory_bytes / 2;
  return quick.step.seconds * (0.99 - quick.step.bubble / 2) > found.step.seconds;
}

// The result is as good as that of the fastest plainer request.
Compiled search(const Graph& graph, const Request& request, const CompileOptions& options) {
  Compiled found =
      request.fit ? fit_plan(graph, request, options) : choose_cut(graph, request, options);
  if (options.thoroughness != Thoroughness::report) return found;

  const int64_t memory_bytes = request.strategy.memory_bytes;
  Request again = request;
  std::optional<Compiled> rival;
  for (const Request& plainer : plainer_requests(request)) {
    try {
      if (request.fit && request.searches_order() && found.fits() &&
          is_hopeless(graph, plainer, options, found))
        continue;
      Compiled plan = search(graph, plainer, options);
      if (rival && outcome_of(*rival).score(memory_bytes) <= outcome_of(plan).score(memory_bytes))
        continue;
      rival = std::move(plan);
      again.strategy.pipeline = plainer.strategy.pipeline;
    } catch (const Diagnostic&) {  // NOLINT(bugprone-empty-catch)
      // A rule that names a rank or a stage may match nothing there.
    }
  }
  if (!rival || outcome_of(found).is_as_good_as(outcome_of(*rival), memory_bytes)) return found;

  // The choice of the order goes on from the rival's plan.
  Candidates candidates(graph, again, options);
  candidates.consider(rival->stage_sizes, rival->fitted.value_or(request.strategy.recompute));
  return std::move(candidates.best());
}

// The limit steers the search, so one that just misses it may have passed a plan that fits. With no
// memory at all it looks only for the leanest, and so finds what `fit` reports as the least.
Compiled retry_near_miss(Compiled missed, const Graph& graph, Request request,
                         const CompileOptions& options) {
  const int64_t peak = missed.assembly.peak_bytes();
  const int64_t limit = std::exchange(request.strategy.memory_bytes, 1);
  if (peak <= limit || peak - limit > limit / 4 || options.thoroughness != Thoroughness::report)
    return missed;
  Compiled leanest = search(graph, request, options);
  leanest.memory_bytes = limit;
  return leanest.assembly.peak_bytes() < peak ? std::move(leanest) : std::move(missed);
}

Compiled choose_rest(Graph traced, Request request, const CompileOptions& options) {
  Strategy& strategy = request.strategy;
  if (request.is_decided()) return compile(std::move(traced), strategy, options);

  Meaning model = fix_meaning(std::move(traced), strategy, options.after_pass);
  Compiled best = search(model.graph, request, options);
  if (request.fit) best = retry_near_miss(std::move(best), model.graph, request, options);
  if (best.fitted) strategy.recompute = *best.fitted;
  strategy.pipeline = best.assembly.pipeline;  // For the rules that name ranks.

  // The winner has been assembled already. Its jobs are formed again only for an observer.
  model.graph = cut_stages(std::move(model.graph), best.stage_sizes);
  if (options.after_pass) options.after_pass("cut_stages", model.graph);
  const Variants variants = match_variants(model.graph, strategy.recompute, strategy.pipeline);
  if (options.after_pass) form_jobs(model.graph, variants, options.after_pass);
  return finish_plan(std::move(best), std::move(model), variants, strategy, options);
}

}  // namespace

// A pair holds two jobs' memory at once, so a plan that has no room for that does without.
Compiled choose_plan(Graph traced, Request request, const CompileOptions& options) {
  if (traced.mesh.ep > 1) {
    Compiled paired = choose_rest(traced, request, options);
    if (paired.fits() || paired.assembly.count_pairs() == 0) return paired;
    request.strategy.pairs_jobs = false;
  }
  return choose_rest(std::move(traced), std::move(request), options);
}

}  // namespace ppl
