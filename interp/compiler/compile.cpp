#include "interp/compiler/compile.h"

#include <algorithm>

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
#include "interp/compiler/meaning/halve_layers.h"
#include "interp/compiler/meaning/propagate_layouts.h"
#include "interp/compiler/meaning/stream_logits.h"
#include "interp/compiler/search/choose_order.h"
#include "interp/compiler/search/choose_plan.h"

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

std::vector<JobCollective> list_collectives(const Graph& graph) {
  std::vector<JobCollective> collectives;
  for (const Node& node : graph.nodes) {
    if (!node.collective() || node.variant > 0) continue;
    collectives.push_back({fmt::format("{}:{}", graph.path_of(node.origin), node.op->name),
                           *node.collective(),
                           {node.stage, node.part},
                           node.replay,
                           collective_bytes(node)});
  }
  return collectives;
}

std::vector<std::string> list_kept(const Graph& cut, const Variants& variants) {
  std::vector<std::string> kept;
  for (NodeId id = 0; id < cut.size(); ++id) {
    const auto keeps = [&](const std::vector<Mark>& marks) { return marks[id].is_matched(); };
    if (std::ranges::any_of(variants.marks, keeps)) kept.push_back(cut.nodes[id].name);
  }
  return kept;
}

std::map<int, std::vector<std::string>> list_narrowed(const Graph& graph) {
  std::map<int, std::vector<std::string>> narrowed;
  for (const Weight& weight : graph.weights) {
    if (weight.cut && weight.cut->over.size < graph.mesh.tp)
      narrowed[weight.cut->over.size].push_back(weight.path());
  }
  return narrowed;
}

}  // namespace

Graph divide_jobs(Graph replayed, const PassObserver& observer) {
  const After after{observer};
  Graph graph = after("split_backward", split_backward(std::move(replayed)));
  // After the rules and the split: fusion must hide no op from the one, nor undo the other.
  graph = after("fuse", fuse(std::move(graph)));
  graph = after("early_replays", hoist_replays(std::move(graph)));
  graph = after("gather_weights", gather_weights(std::move(graph)));
  return after("overlap_collectives", overlap_collectives(std::move(graph)));
}

Graph form_jobs(Graph cut, const Variants& variants, const PassObserver& observer) {
  const After after{observer};
  const Graph spare = variants.marks.size() > 1 ? cut : Graph{};
  Graph graph = divide_jobs(after("replay", replay(std::move(cut), variants.marks[0])), observer);
  for (int32_t kind = 1; kind < std::ssize(variants.marks); ++kind) {
    graph.add_variant(divide_jobs(after("replay", replay(spare, variants.marks[kind])), observer),
                      kind);
  }
  graph.variants = variants.of_microbatch;
  return after("split_variants_alike", split_variants_alike(std::move(graph)));
}

Compiled plan_jobs(Graph jobs, const Strategy& strategy, const Rates& rates,
                   const Machine& machine) {
  Compiled compiled{
      .graph = std::move(jobs), .rates = rates, .memory_bytes = strategy.memory_bytes};
  const Graph& graph = compiled.graph;
  compiled.costs = estimate_costs(graph, rates, strategy.pipeline.stages());
  compiled.assembly = schedule(graph, compiled.costs, strategy, rates, machine);
  compiled.step = estimate_step(graph, compiled.assembly, compiled.costs, rates);
  return compiled;
}

Compiled compile(Graph graph, const Strategy& strategy, const Rates& rates,
                 const Machine& machine) {
  const After after{strategy.after_pass};
  graph = after("trace", std::move(graph));
  const double microbatch_flops = count_model_flops(graph);
  std::vector<Diagnostic> warnings;
  if (strategy.halves) graph = after("halve_layers", halve_layers(std::move(graph)));

  // These see no pipeline. They fix every rounding; the rest only say where and when.
  graph =
      after("propagate_layouts", propagate_layouts(std::move(graph), strategy.mesh_span, warnings));
  graph = after("differentiate", differentiate(std::move(graph)));
  graph = after("fold_views", fold_views(std::move(graph)));
  graph = after("stream_logits",
                strategy.whole_logits ? std::move(graph) : stream_logits(std::move(graph)));

  // For each cut and set of rules that it tries: cut_stages, match_rules, form_jobs and plan_jobs.
  Compiled compiled = choose_plan(graph, strategy, rates, machine);
  if (strategy.thoroughness == Thoroughness::report) {
    verify(compiled.assembly);
    if (strategy.evaluates) add_evaluation(compiled.assembly, compiled.graph, strategy, machine);
  }

  // The rest describes the winner.
  graph = after("cut_stages", cut_stages(std::move(graph), compiled.layers));
  const std::vector<EachRule>& rules = compiled.fitted ? *compiled.fitted : strategy.recompute;
  const Variants variants = match_variants(graph, rules, strategy.pipeline);
  if (strategy.after_pass) form_jobs(graph, variants, strategy.after_pass);
  compiled.recompute =
      price_rules(graph, variants, rules, strategy.pipeline.stages(),
                  strategy.thoroughness == Thoroughness::report ? &rates : nullptr);
  compiled.kept = list_kept(graph, variants);
  compiled.collectives = list_collectives(compiled.graph);
  compiled.narrowed = list_narrowed(graph);
  compiled.warnings = std::move(warnings);
  for (const Weight& weight : graph.weights) compiled.parameters += count_elements(weight.shape);
  compiled.model_flops =
      microbatch_flops * static_cast<double>(strategy.batch.microbatches * strategy.batch.replicas);
  compiled.mfu = compiled.model_flops / compiled.step.seconds / rates.peak_flops_of_all();
  return compiled;
}

}  // namespace ppl
