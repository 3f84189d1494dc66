#include "interp/compiler/search/choose_plan.h"

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/search/choose_cut.h"
#include "interp/compiler/search/fit_plan.h"

namespace ppl {

Compiled choose_plan(Graph traced, Request request, const CompileOptions& options) {
  Strategy& strategy = request.strategy;
  if (request.is_decided()) return compile(std::move(traced), strategy, options);

  Meaning model = fix_meaning(std::move(traced), strategy, options.after_pass);
  Compiled best = request.fit ? fit_plan(model.graph, request, options)
                              : choose_cut(model.graph, request, options);
  if (best.fitted) strategy.recompute = *best.fitted;

  // The winner has been assembled already. Its jobs are formed again only for an observer.
  model.graph = cut_stages(std::move(model.graph), best.stage_sizes);
  if (options.after_pass) options.after_pass("cut_stages", model.graph);
  const Variants variants = match_variants(model.graph, strategy.recompute, strategy.pipeline);
  if (options.after_pass) form_jobs(model.graph, variants, options.after_pass);
  return finish_plan(std::move(best), std::move(model), variants, strategy, options);
}

}  // namespace ppl
