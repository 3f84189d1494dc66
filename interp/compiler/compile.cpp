// Every pass, in the order in which it runs.

#include "interp/compiler/compile.h"

#include "interp/compiler/cost/estimate_costs.h"
#include "interp/compiler/jobs/assign_in_place.h"
#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/jobs/drop_elementwise.h"
#include "interp/compiler/jobs/early_replays.h"
#include "interp/compiler/jobs/evaluation_graph.h"
#include "interp/compiler/jobs/fuse.h"
#include "interp/compiler/jobs/fuse_elementwise.h"
#include "interp/compiler/jobs/gather_weights.h"
#include "interp/compiler/jobs/offload.h"
#include "interp/compiler/jobs/open_loops.h"
#include "interp/compiler/jobs/overlap_collectives.h"
#include "interp/compiler/jobs/overlap_zero.h"
#include "interp/compiler/jobs/replay.h"
#include "interp/compiler/jobs/split_backward.h"
#include "interp/compiler/lower/add_second_entry.h"
#include "interp/compiler/lower/verify.h"
#include "interp/compiler/meaning/add_epilogues.h"
#include "interp/compiler/meaning/add_overflow.h"
#include "interp/compiler/meaning/block_products.h"
#include "interp/compiler/meaning/build_state_graphs.h"
#include "interp/compiler/meaning/declare_state.h"
#include "interp/compiler/meaning/differentiate.h"
#include "interp/compiler/meaning/fold_views.h"
#include "interp/compiler/meaning/mark_sublayers.h"
#include "interp/compiler/meaning/merge_products.h"
#include "interp/compiler/meaning/propagate_layouts.h"
#include "interp/compiler/meaning/split_experts.h"
#include "interp/compiler/meaning/split_tokens.h"
#include "interp/compiler/meaning/stream_logits.h"

namespace ppl {
namespace {

// What runs once is built around the microbatch's variables, and has passes of its own.
Graph add_state(Graph microbatch, double clip_norm) {
  const auto simplify = [](Graph graph) {
    return assign_in_place(fuse_elementwise(fold_views(std::move(graph))));
  };
  ModelState state = declare_state(microbatch);
  Graph empty = microbatch.empty_copy();
  empty.scopes.clear();
  state.initialize = build_initialize(empty, state);
  state.setup = simplify(build_setup(empty, state, microbatch));
  state.update = simplify(build_update(std::move(empty), state, microbatch, clip_norm));
  microbatch.state = std::make_shared<const ModelState>(std::move(state));
  return microbatch;
}

// Runs passes on a graph in turn, and shows each result to the observer.
struct Passes {
  Graph graph;
  const PassObserver& observer;
  bool dry = false;  // If so, the observer only learns the passes' names.

  void operator()(std::string_view name, auto pass, auto&... arguments) {
    if (!dry) graph = pass(std::move(graph), arguments...);
    if (observer) observer(name, graph);
  }
};

// These see no pipeline, and fix every rounding.
void meaning_passes(Passes& run, const Strategy& strategy, std::vector<Diagnostic>& warnings) {
  run("trace", [](Graph graph) { return graph; });
  run("mark_sublayers", mark_sublayers);
  run("split_tokens", split_tokens, strategy.cp_span, warnings);
  run("split_experts", split_experts, strategy.ep_span, warnings);
  run("propagate_layouts", propagate_layouts, strategy.mesh_span, warnings);
  run("differentiate", differentiate);
  run("fold_views", fold_views);
  run("add_overflow", add_overflow);
  run("stream_logits", [&](Graph graph) {
    return strategy.whole_logits ? std::move(graph) : stream_logits(std::move(graph));
  });
  run("add_epilogues", add_epilogues);
  run("merge_products", merge_products);
  run("block_products", block_products);
  // This changes no rounding, but the rules and their searches must see what it drops.
  run("drop_elementwise", drop_elementwise);
  run("add_state", add_state, strategy.clip_norm);
}

// These follow `cut_stages` and `replay`, and say only where and when.
void job_passes(Passes& run) {
  run("split_backward", split_backward);
  // After the rules and the split: fusion must hide no op from the one, nor undo the other.
  run("fuse", fuse);
  run("early_replays", hoist_replays);
  run("gather_weights", gather_weights);
  run("overlap_collectives", overlap_collectives);
  run("overlap_zero", overlap_zero);
  run("offload", offload);
  run("open_loops", open_loops);
}

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  const PassObserver note = [&](std::string_view name, const Graph&) { names.push_back(name); };
  Passes run{.observer = note, .dry = true};
  std::vector<Diagnostic> warnings;
  meaning_passes(run, {}, warnings);
  names.insert(names.end(), {"cut_stages", "replay"});
  job_passes(run);
  return names;
}

Compiled compile(Graph traced, const Strategy& strategy, const CompileOptions& options) {
  const Pipeline& pipeline = strategy.pipeline;
  Compiled compiled;

  Meaning model = fix_meaning(std::move(traced), strategy, options.after_pass);

  // Rules follow the cut, since they may name a stage.
  compiled.stage_sizes = size_stages(model.graph, strategy);
  Passes run{std::move(model.graph), options.after_pass};
  run("cut_stages", cut_stages, compiled.stage_sizes);
  model.graph = std::move(run.graph);
  const Variants variants = match_variants(model.graph, strategy.recompute, pipeline);
  compiled.graph = form_jobs(model.graph, variants, options.after_pass);

  // Messages are ordered by simulated time, so the costs come before the plan.
  compiled.costs = estimate_costs(compiled.graph, options.rates, pipeline.stages());
  compiled.assembly = assemble(compiled.graph, pipeline, compiled.costs, strategy, options.machine);
  compiled.step = estimate_step(compiled.graph, compiled.assembly, compiled.costs, options.rates);
  return finish_plan(std::move(compiled), std::move(model), variants, strategy, options);
}

Meaning fix_meaning(Graph traced, const Strategy& strategy, const PassObserver& observer) {
  const double flops = count_model_flops(traced);
  std::vector<Diagnostic> warnings;
  Passes run{std::move(traced), observer};
  meaning_passes(run, strategy, warnings);
  return {std::move(run.graph), flops, std::move(warnings)};
}

Graph form_jobs(Graph cut, const Variants& variants, const PassObserver& observer) {
  const auto form = [&](Graph graph, int32_t variant) {
    Passes run{std::move(graph), observer};
    run("replay", replay, variants.marks[variant]);
    return divide_jobs(std::move(run.graph), observer);
  };
  const Graph spare = variants.marks.size() > 1 ? cut : Graph{};
  Passes run{form(std::move(cut), 0), observer};
  for (int32_t variant = 1; variant < std::ssize(variants.marks); ++variant)
    run.graph.add_variant(form(spare, variant), variant);
  run.graph.variants = variants.of_microbatch;
  run("split_variants_alike", split_variants_alike);
  return std::move(run.graph);
}

Graph divide_jobs(Graph replayed, const PassObserver& observer) {
  Passes run{std::move(replayed), observer};
  job_passes(run);
  return std::move(run.graph);
}

Compiled finish_plan(Compiled compiled, Meaning cut, const Variants& variants,
                     const Strategy& strategy, const CompileOptions& options) {
  const bool reports = options.thoroughness == Thoroughness::report;
  if (reports) verify(compiled.assembly);
  if (reports && strategy.evaluates) {
    const Graph forward = evaluation_graph(compiled.graph);
    const Costs costs = estimate_costs(forward, options.rates, strategy.pipeline.stages());
    add_evaluation(compiled.assembly, compiled.graph, forward, costs, strategy, options.machine);
  }

  // The rest only describes the plan.
  list_for_reports(compiled, cut.graph, variants);
  compiled.recompute = price_rules(std::move(cut.graph), variants, strategy.recompute,
                                   strategy.pipeline.stages(), reports ? &options.rates : nullptr);
  compiled.worst_step_seconds = compiled.step.seconds;
  if (reports && compiled.graph.mesh.ep > 1) {
    compiled.worst_step_seconds =
        std::max(compiled.step.seconds,
                 estimate_worst_step(compiled.graph, compiled.assembly, options.rates));
  }
  compiled.warnings = std::move(cut.warnings);
  compiled.rates = options.rates;
  compiled.memory_bytes = strategy.memory_bytes;
  compiled.host_memory_bytes = strategy.host_memory_bytes;
  compiled.model_flops =
      cut.model_flops * static_cast<double>(strategy.batch.microbatches * strategy.batch.replicas);
  compiled.mfu = compiled.model_flops / compiled.step.seconds / options.rates.peak_flops_of_all();
  return compiled;
}

}  // namespace ppl
