#include "interp/compiler/meaning/split_experts.h"

#include <algorithm>
#include <map>
#include <memory>

#include "interp/compiler/graph/op.h"
#include "interp/compiler/graph/optimizer_rule.h"
#include "interp/compiler/graph/partitioner.h"
#include "interp/compiler/graph/rows.h"
#include "interp/compiler/meaning/mask_padding.h"

namespace ppl {
namespace {

// An optimizer is written for all the experts. Each rank runs it on its own, and the ranks meet
// only where it mixes them.
TracedFunction for_own_experts(const TracedFunction& function, const Shape& stack,
                               const Mesh& mesh) {
  TracedFunction own{.graph = {.scopes = function.graph.scopes, .mesh = mesh}};
  Partitioner p(function.graph, own.graph, [&](const Node& leaf) {
    return leaf.op->role == Role::variable && leaf.outputs[0].shape == stack;
  });
  p.run({});
  for (const Value& x : function.results) {
    const Split experts{.over = p.group};
    own.results.push_back(
        p.get(x, Layout::of(x.shape() == stack ? std::vector{experts} : std::vector<Split>{})));
  }
  return own;
}

void split_optimizers(Graph& graph) {
  std::map<const OptimizerRule*, std::shared_ptr<const OptimizerRule>> done;
  const std::vector<Weight> whole = graph.weights;  // Their rules must outlive the map.
  for (Weight& weight : graph.weights) {
    if (!weight.stacks_experts || !weight.optimizer) continue;
    std::shared_ptr<const OptimizerRule>& known = done[weight.optimizer.get()];
    if (!known) {
      OptimizerRule rule = *weight.optimizer;
      rule.start = for_own_experts(rule.start, weight.shape, graph.mesh);
      rule.update = for_own_experts(rule.update, weight.shape, graph.mesh);
      known = std::make_shared<const OptimizerRule>(std::move(rule));
    }
    weight.optimizer = known;
  }
}

}  // namespace

Graph split_experts(Graph graph, const Span& span, std::vector<Diagnostic>& warnings) {
  if (graph.routes > 0 && (graph.mesh.ep > 1 || graph.mesh.cp > 1)) mask_padding(graph);
  if (graph.routes > 0) size_rows(graph);
  if (graph.mesh.ep == 1) return graph;
  if (graph.routes == 0) {
    throw Diagnostic(span, "`mesh.ep` is {}, but the model has no experts", graph.mesh.ep)
        .note("it calls no `route`");
  }
  if (std::ranges::none_of(graph.weights, &Weight::stacks_experts)) {
    warnings.push_back(
        Diagnostic(
            span,
            "`mesh.ep` is {}, but no weight is split over it, so each rank holds all the experts",
            graph.mesh.ep)
            .help("give the model rules, as in `layout { split \"experts\" along 0 over ep }`")
            .as_warning());
  }
  split_optimizers(graph);
  Graph local = graph.empty_copy();
  Partitioner p(graph, local, [&](const Node& leaf) {
    return leaf.weight_use() && graph.weights[leaf.weight_use()->weight].stacks_experts;
  });
  p.run([&](Mean& mean) {
    mean.values = p.get(mean.values, Layout::of({}));
    mean.weights = p.get(mean.weights, Layout::of({}));
  });
  return local;
}

}  // namespace ppl
