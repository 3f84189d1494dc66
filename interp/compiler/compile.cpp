// Every pass, in the order in which it runs.

#include "interp/compiler/compile.h"

#include "interp/compiler/cost/estimate_costs.h"
#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/jobs/early_replays.h"
#include "interp/compiler/jobs/fuse.h"
#include "interp/compiler/jobs/gather_weights.h"
#include "interp/compiler/jobs/overlap_collectives.h"
#include "interp/compiler/jobs/replay.h"
#include "interp/compiler/jobs/split_backward.h"
#include "interp/compiler/lower/add_evaluation.h"
#include "interp/compiler/lower/verify.h"
#include "interp/compiler/meaning/differentiate.h"
#include "interp/compiler/meaning/fold_views.h"
#include "interp/compiler/meaning/mark_sublayers.h"
#include "interp/compiler/meaning/propagate_layouts.h"
#include "interp/compiler/meaning/stream_logits.h"

namespace ppl {
namespace {

// Shows a pass's result to the observer, and hands it on.
struct After {
  const PassObserver& observer;

  Graph operator()(std::string_view pass, Graph graph) const {
    if (observer) observer(pass, graph);
    return graph;
  }
};

}  // namespace

Compiled compile(Graph traced, const Strategy& strategy, const CompileOptions& options) {
  const After after{options.after_pass};
  const Pipeline& pipeline = strategy.pipeline;
  Compiled compiled;

  // These passes see no pipeline, and fix every rounding.
  Meaning model = fix_meaning(std::move(traced), strategy, options.after_pass);

  // These say only where and when. Rules follow the cut, since they may name a stage.
  compiled.stage_sizes = size_stages(model.graph, strategy);
  model.graph = after("cut_stages", cut_stages(std::move(model.graph), compiled.stage_sizes));
  const Variants variants = match_variants(model.graph, strategy.recompute, pipeline);
  compiled.graph = form_jobs(model.graph, variants, options.after_pass);

  // Messages are ordered by simulated time, so the costs come before the plan.
  compiled.costs = estimate_costs(compiled.graph, options.rates, pipeline.stages());
  compiled.assembly = assemble(compiled.graph, pipeline, compiled.costs, strategy, options.machine);
  compiled.step = estimate_step(compiled.graph, compiled.assembly, compiled.costs, options.rates);
  return finish_plan(std::move(compiled), std::move(model), variants, strategy, options);
}

Meaning fix_meaning(Graph traced, const Strategy& strategy, const PassObserver& observer) {
  const After after{observer};
  Graph graph = after("trace", std::move(traced));
  const double flops = count_model_flops(graph);
  std::vector<Diagnostic> warnings;
  graph = after("mark_sublayers", mark_sublayers(std::move(graph)));
  graph =
      after("propagate_layouts", propagate_layouts(std::move(graph), strategy.mesh_span, warnings));
  graph = after("differentiate", differentiate(std::move(graph)));
  graph = after("fold_views", fold_views(std::move(graph)));
  graph = after("stream_logits",
                strategy.whole_logits ? std::move(graph) : stream_logits(std::move(graph)));
  return {std::move(graph), flops, std::move(warnings)};
}

Graph form_jobs(Graph cut, const Variants& variants, const PassObserver& observer) {
  const After after{observer};
  const auto form = [&](Graph graph, int32_t variant) {
    graph = after("replay", replay(std::move(graph), variants.marks[variant]));
    return divide_jobs(std::move(graph), observer);
  };
  const Graph spare = variants.marks.size() > 1 ? cut : Graph{};
  Graph graph = form(std::move(cut), 0);
  for (int32_t variant = 1; variant < std::ssize(variants.marks); ++variant)
    graph.add_variant(form(spare, variant), variant);
  graph.variants = variants.of_microbatch;
  return after("split_variants_alike", split_variants_alike(std::move(graph)));
}

Graph divide_jobs(Graph replayed, const PassObserver& observer) {
  const After after{observer};
  Graph graph = after("split_backward", split_backward(std::move(replayed)));
  // After the rules and the split: fusion must hide no op from the one, nor undo the other.
  graph = after("fuse", fuse(std::move(graph)));
  graph = after("early_replays", hoist_replays(std::move(graph)));
  graph = after("gather_weights", gather_weights(std::move(graph)));
  return after("overlap_collectives", overlap_collectives(std::move(graph)));
}

Compiled finish_plan(Compiled compiled, Meaning cut, const Variants& variants,
                     const Strategy& strategy, const CompileOptions& options) {
  const bool reports = options.thoroughness == Thoroughness::report;
  if (reports) verify(compiled.assembly);
  if (reports && strategy.evaluates)
    add_evaluation(compiled.assembly, compiled.graph, strategy, options.machine);

  // The rest only describes the plan.
  compiled.recompute = price_rules(cut.graph, variants, strategy.recompute,
                                   strategy.pipeline.stages(), reports ? &options.rates : nullptr);
  list_for_reports(compiled, cut.graph, variants);
  compiled.warnings = std::move(cut.warnings);
  compiled.rates = options.rates;
  compiled.memory_bytes = strategy.memory_bytes;
  compiled.model_flops =
      cut.model_flops * static_cast<double>(strategy.batch.microbatches * strategy.batch.replicas);
  compiled.mfu = compiled.model_flops / compiled.step.seconds / options.rates.peak_flops_of_all();
  return compiled;
}

}  // namespace ppl
