#include "interp/tools/driver/apply_layout.h"

#include <algorithm>

namespace ppl {
namespace {

Split split_by(const SplitRule& rule, const Weight& weight) {
  const int64_t axes = std::ssize(weight.shape);
  if (rule.axis < -axes || rule.axis >= axes ||
      weight.shape[(rule.axis + axes) % axes] % rule.parts != 0) {
    throw Diagnostic(rule.syntax->axis->span, "`{}` has shape {}, which doesn't split along {}{}",
                     weight.path(), describe(weight.shape), rule.axis,
                     rule.parts > 1 ? fmt::format(" in {} parts", rule.parts) : "");
  }
  return {.axis = static_cast<int>((rule.axis + axes) % axes), .parts = rule.parts};
}

// The rules' paths start at the module that `within` names.
void apply(const std::vector<SplitRule>& rules, const Naming& within, const Naming& naming,
           Graph& graph) {
  for (const SplitRule& rule : rules) {
    for (const Label& glob : rule.globs) {
      bool matched = false;
      for (const auto& [param, paths, within_expert] : within.weights) {
        if (!param->leader.is_none() || !matches(glob.text, paths)) continue;
        matched = true;
        Weight& weight = graph.weights[naming.index.at(param)];
        const Split split = split_by(rule, weight);
        weight.stacks_experts |= rule.of_experts;
        if (rule.of_experts && weight.split) continue;
        if (!rule.of_experts) weight.split = split;
        weight.rule = glob.span;
      }
      if (matched) continue;
      std::vector<std::string> paths;
      for (const Naming::NamedWeight& weight : within.weights) {
        if (matches(glob.text, weight.paths)) {
          throw Diagnostic(glob.span, "`{}` is split like another weight, so no rule applies to it",
                           weight.paths.front());
        }
        paths.push_back(weight.paths.front());
      }
      throw Diagnostic(glob.span, "\"{}\" matches no weight", glob.text).suggest(glob.text, paths);
    }
  }
}

// Gives a weight of `split_like` the split that its leader has on a matching axis.
void follow_leader(const Param& param, const Naming& naming, Graph& graph) {
  const auto found = naming.index.find(param.leader.boxed());
  if (found == naming.index.end()) return;
  follow_leader(*param.leader.as<Param>(), naming, graph);
  const Weight& leader = graph.weights[found->second];
  Weight& weight = graph.weights[naming.index.at(&param)];
  weight.stacks_experts =
      leader.stacks_experts && !param.shape.empty() && param.leader_axes[0] == 0;
  weight.rule = leader.rule;
  if (!leader.split) return;
  const auto axis =
      std::ranges::find(param.leader_axes, std::optional<int64_t>(leader.split->axis));
  if (axis == param.leader_axes.end()) return;
  weight.split = leader.split->on(static_cast<int>(axis - param.leader_axes.begin()));
}

void split_stack(Weight& weight, const Mesh& mesh, const Span& span) {
  const Span& place = weight.rule.source->in_stdlib ? span : weight.rule;
  if (weight.split && weight.split->axis == 0) {
    throw Diagnostic(place, "`{}` is split along 0 over both `ep` and `tp`", weight.path())
        .help("let `tp` split one of each expert's own axes");
  }
  if (weight.shape[0] % mesh.ep != 0) {
    throw Diagnostic(place, "`mesh.ep` is {}, which doesn't divide the {} experts of `{}`", mesh.ep,
                     weight.shape[0], weight.path());
  }
  weight.experts_over = mesh.expert_axis();
}

}  // namespace

void apply_layout(const std::vector<SplitRule>& rules, const Naming& naming, const Span& span,
                  Graph& graph) {
  // Naming lists a module before those in it.
  std::vector<const Naming::NamedModule*> open;
  const auto close_until = [&](int depth) {
    for (; !open.empty() && open.back()->depth >= depth; open.pop_back()) {
      const Instance& module = *open.back()->instance;
      apply(module.layout, Naming(module, span), naming, graph);
    }
  };
  for (size_t i = 1; i < naming.modules.size(); ++i) {
    close_until(naming.modules[i].depth);
    if (!naming.modules[i].instance->layout.empty()) open.push_back(&naming.modules[i]);
  }
  close_until(0);
  apply(naming.modules[0].instance->layout, naming, naming, graph);
  apply(rules, naming, naming, graph);
  for (const Naming::NamedWeight& weight : naming.weights)
    follow_leader(*weight.param, naming, graph);

  const MeshAxis group = graph.mesh.tensor_axis();
  for (WeightId id = 0; id < std::ssize(graph.weights); ++id) {
    Weight& weight = graph.weights[id];
    if (weight.is_buffer && (weight.split || weight.stacks_experts))
      throw Diagnostic(weight.rule, "`{}` is a buffer, which every rank holds whole",
                       weight.path());
    if (weight.stacks_experts) split_stack(weight, graph.mesh, span);
    if (group.size == 1) weight.split.reset();
    if (!weight.split) continue;
    weight.split->over = group;
    weight.split->origin = id;
    if (weight.split->part_extent(weight.shape) >= group.size) continue;
    throw Diagnostic(
        weight.rule.source->in_stdlib ? span : weight.rule,
        "`{}` has shape {}, which is too small to split along {}{} over {} ranks", weight.path(),
        describe(weight.shape), weight.split->axis,
        weight.split->parts > 1 ? fmt::format(" in {} parts", weight.split->parts) : "", group.size)
        .help("lower `mesh.tp`, or split it along another axis");
  }
}

}  // namespace ppl
