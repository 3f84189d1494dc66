#include "interp/tools/report/nodes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "interp/compiler/cost/estimate_costs.h"
#include "interp/tools/report/timeline.h"

namespace ppl {
namespace {

// Views hold a Collective too, for its axis.
bool communicates(const Node& node) { return node.op->role == Role::compute && node.collective(); }

bool is_over_tp(const Graph& graph, const Node& node) {
  return communicates(node) && graph.mesh.spans(node.collective()->over, &Mesh::tp);
}

std::string describe(const Layout& layout, bool is_gradient, int tp) {
  if (layout.splits.empty()) return is_gradient && layout.varying ? "partial" : "whole";
  std::vector<std::string> axes;
  for (const Split& split : layout.splits) {
    axes.push_back(split.over.size == tp ? std::to_string(split.axis)
                                         : fmt::format("{} in {}", split.axis, split.over.size));
  }
  return fmt::format("split {}", fmt::join(axes, " and "));
}

// Whether each node leads to a sum over the group, through nodes whose layouts are unknown.
std::vector<bool> find_terms(const Graph& graph) {
  std::vector<bool> terms(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const bool sums = is_over_tp(graph, node)
                          ? node.collective()->kind != Collective::Kind::all_gather
                          : terms[id] && node.layouts.empty() && node.inputs.size() == 1;
    if (sums) terms[node.inputs[0].node] = true;
  }
  return terms;
}

// "mlp.gate_proj+up_proj:matmul"
std::string join_names(const std::vector<std::string>& names) {
  std::vector<std::string_view> own(names.begin(), names.end());
  std::string_view start = own[0].substr(0, own[0].find(':'));
  const auto has_start = [&](std::string_view name) { return name.starts_with(start); };
  start = start.substr(0, start.rfind('.') + 1);
  while (!std::ranges::all_of(own, has_start))
    start = start.substr(0, start.substr(0, start.size() - 1).rfind('.') + 1);
  for (std::string_view& name : own) name.remove_prefix(start.size());

  std::string_view end = own[0].substr(std::min(own[0].find_first_of(".:"), own[0].size()));
  if (!std::ranges::all_of(own, [&](std::string_view name) { return name.ends_with(end); }))
    end = {};
  for (std::string_view& name : own) name.remove_suffix(end.size());
  return fmt::format("{}{}{}", start, fmt::join(own, "+"), end);
}

}  // namespace

std::string_view phase_of(const Node& node) {
  if (!is_scheduled(node.job)) return "update";
  return node.replay ? "replay" : node.job == JobKind::forward ? "forward" : "backward";
}

std::string ops_in(const Node& node) {
  std::vector<std::string_view> names;
  for (const Node& member : node.members()) names.push_back(member.op->name);
  return fmt::format("{}", fmt::join(names, "+"));
}

std::string name_of(const Graph& graph, const Node& node) {
  std::vector<std::string> parts;
  if (const WeightUse* use = node.weight_use()) {
    for (const Value& part : node.inputs) parts.push_back(name_of(graph, graph.nodes[part.node]));
    if (parts.empty()) return graph.weights[use->weight].path();
  } else if (node.fusion && node.fusion->makers.empty()) {
    for (const Node& member : node.members()) parts.push_back(name_of(graph, member));
  }
  if (!parts.empty()) return join_names(parts);
  if (const auto* field = std::get_if<BatchField>(&node.attributes)) {
    return fmt::format("batch.{}", batch_field_names.at(static_cast<size_t>(*field)));
  }
  if (!node.name.empty()) return node.name;
  if (!is_scheduled(node.job)) {
    const VariableId id = node.variable_of(0) != no_id ? node.variable_of(0) : node.origin.variable;
    return id == no_id ? "totals" : graph.variable(id).name;
  }
  if (node.origin.forward != no_id && !graph.nodes[node.origin.forward].name.empty())
    return graph.nodes[node.origin.forward].name;
  return fmt::format("{}:{}", graph.path_of(node.origin), node.op->name);
}

std::string describe(const Tensor& tensor) {
  return fmt::format("{} {}", name_of(tensor.dtype), describe(tensor.shape));
}

std::vector<std::vector<std::string>> describe_layouts(const Graph& graph) {
  const std::vector<bool> terms = find_terms(graph);
  std::vector<std::vector<std::string>> layouts(graph.size());
  const auto infer = [&](NodeId id) -> std::string {
    const Node& node = graph.nodes[id];
    if (communicates(node) && node.collective()->kind == Collective::Kind::reduce_scatter)
      return "split";
    if (terms[id]) return "partial";
    std::string layout = "whole";
    if (is_over_tp(graph, node)) return layout;
    for (const Value& input : node.inputs) {
      const std::string& own = layouts[input.node][input.output];
      if (own == "whole") continue;
      const bool alike = input.tensor == graph.nodes[input.node].outputs[input.output] &&
                         input.shape() == node.outputs[0].shape;
      if (alike || own == "partial") return own;
      layout = "split";
    }
    return layout;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      layouts[id].push_back(
          output < node.layouts.size()
              ? describe(node.layouts[output], phase_of(node) == "backward", graph.mesh.tp)
              : infer(id));
    }
  }
  return layouts;
}

const SourceLines::Line& SourceLines::of(const Node& node) {
  const Origin& origin = node.origin;
  const auto is_users = [](const Span& span) { return span.source && !span.source->in_stdlib; };
  const Span* span = &origin.span;
  // The outermost call is the `model` line, which says nothing.
  for (ScopeId scope = origin.scope;
       !is_users(*span) && scope != no_id && graph_.scopes[scope].parent != no_id;
       scope = graph_.scopes[scope].parent) {
    if (is_users(graph_.scopes[scope].call)) span = &graph_.scopes[scope].call;
  }
  const auto [entry, fresh] = lines_.try_emplace({span->source.get(), span->begin});
  if (fresh && span->source) {
    const std::string_view text = span->source->text;
    const size_t begin = text.find_first_not_of(" \t", text.substr(0, span->begin).rfind('\n') + 1);
    const std::string_view code = text.substr(std::min(begin, text.size()));
    entry->second = {fmt::format("{}:{}", span->source->name, position_of(*span).line),
                     std::string(code.substr(0, code.find_first_of("\r\n")))};
  }
  return entry->second;
}

std::vector<NodeId> nodes_of(const Compiled& compiled, const Job& job) {
  std::vector<NodeId> nodes;
  if (!is_scheduled(job.kind)) return nodes;
  const int32_t variant = variant_of(compiled, job);
  for (NodeId id = 0; id < compiled.graph.size(); ++id) {
    const Node& node = compiled.graph.nodes[id];
    if (node.stage == job.stage && node.variant == variant && covers(job.kind, node.job) &&
        node.op->role == Role::compute) {
      nodes.push_back(id);
    }
  }
  return nodes;
}

std::vector<JobOp> ops_of(const Compiled& compiled, const Job& job) {
  std::vector<JobOp> ops;
  for (const NodeId id : nodes_of(compiled, job)) {
    const Node& node = compiled.graph.nodes[id];
    std::vector<std::string> inputs, outputs;
    for (const Value& input : node.inputs) inputs.push_back(describe(input.tensor));
    for (const Tensor& output : node.outputs) outputs.push_back(describe(output));
    std::string name = name_of(compiled.graph, node);
    if (phase_of(node) == "backward") {
      name += fmt::format(" (backward: {})", ops_in(node));
    } else if (node.fusion) {
      name += fmt::format(" ({})", ops_in(node));
    }
    ops.push_back({std::move(name),
                   fmt::format("{} -> {}", fmt::join(inputs, ", "), fmt::join(outputs, ", ")),
                   compiled.rates->seconds_of(node), node.replay});
  }
  return ops;
}

}  // namespace ppl
