#include "interp/compiler/meaning/propagate_layouts.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl {
namespace {

Diagnostic describe_gather(const Graph& graph, const Partitioner::Gather& gather,
                           const Span& otherwise) {
  const Node& reader = graph.nodes[gather.reader];
  const Weight& weight = graph.weights[*gather.split.origin];
  const Span& op = reader.origin.span;
  Diagnostic warning =
      Diagnostic(weight.rule.is_users() ? weight.rule
                 : op.is_users()        ? op
                                        : otherwise,
                 "`{}:{}` needs a tensor of shape {} whole, so every rank gathers it",
                 graph.path_of(reader.origin), reader.op->name, describe(gather.value.shape()))
          .note(fmt::format("it is split along axis {}, into slices of shape {}, since `{}` of "
                            "shape {} is split along axis {}",
                            gather.split.axis,
                            describe(Layout::of({gather.split}).local_shape(gather.value.shape())),
                            weight.path(), describe(weight.shape), weight.split->axis));
  if (reader.op->name == "split") {
    warning.advice =
        "a rule's parts are equal; give unequal pieces a weight each, or group them by head";
  }
  if (weight.rule.is_users() && op.is_users())
    return std::move(warning).also(op, "needed whole here");
  return std::move(warning).note(
      fmt::format("the rule is at {}, and the op at {}", describe(weight.rule), describe(op)));
}

// Every rank adds up all its terms.
void make_whole(Partitioner& p, Mean& mean) {
  const Value& x = mean.values;
  mean.values =
      p.layout(x).varying ? ops::settle(p.b, p.get(x, Layout::of({})), p.group) : p.get(x);
  mean.weights = p.get(mean.weights);
}

void check_blocks(const Partitioner& p, const Span& span) {
  const Mesh& mesh = p.whole.mesh;
  if (mesh.tp_blocks <= 1) return;
  const Shape& batch = p.whole.means[0].weights.shape();
  if (mesh.sequence_parallel ? p.blocks_of_tokens({2}, mesh.tp_blocks).has_value()
                             : count_elements(batch) % mesh.tp_blocks == 0) {
    return;
  }
  throw Diagnostic(span,
                   "`mesh.tp_blocks` is {}, but a microbatch of {} x {} tokens has no such blocks",
                   mesh.tp_blocks, batch[0], batch[1])
      .note("blocks are equal, and with `sequence_parallel` so are the ranks' stretches of each");
}

void warn(const Partitioner& p, const Span& span, std::vector<Diagnostic>& warnings) {
  const Graph& graph = p.whole;
  // Layers repeat one rule and one op, which is one mistake.
  std::set<std::pair<std::string, std::string>> places;
  for (const Partitioner::Gather& gather : p.gathers) {
    const Span& rule = graph.weights[*gather.split.origin].rule;
    if (places.emplace(describe(rule), describe(graph.nodes[gather.reader].origin.span)).second) {
      warnings.push_back(describe_gather(graph, gather, span));
    }
  }
  const auto is_split = [](const Weight& weight) { return weight.slice().over.size > 1; };
  if (std::ranges::none_of(graph.weights, is_split)) {
    warnings.push_back(
        Diagnostic(span,
                   "`mesh.tp` is {}, but no weight is split, so each rank computes everything",
                   graph.mesh.tp)
            .help("give the model rules, as in `layout { split \"up.weight\" along 0 over tp }`"));
    return;
  }
  const auto is_narrowed = [&](const Weight& weight) {
    return weight.split && weight.split->over.size < graph.mesh.tp;
  };
  if (p.fewest_ways.value_or(graph.mesh.tp) < graph.mesh.tp &&
      std::ranges::any_of(graph.weights, is_narrowed)) {
    warnings.push_back(Diagnostic(span,
                                  "the heads don't divide over {} ranks, so {} ranks at a time "
                                  "compute the same attention",
                                  graph.mesh.tp, graph.mesh.tp / *p.fewest_ways)
                           .help("choose a `mesh.tp` that divides the heads, and that divides the "
                                 "key-value heads or is a multiple of them"));
  }
  if (graph.mesh.sequence_parallel && !p.split_tokens) {
    warnings.push_back(
        Diagnostic(span, "`mesh.sequence_parallel` splits no tensor of this model")
            .note("it splits what the ranks would otherwise add up, if that has a row for each "
                  "token and a sample has several"));
  }
}

}  // namespace

Graph propagate_layouts(Graph graph, const Span& span, std::vector<Diagnostic>& warnings) {
  if (graph.mesh.tp == 1) return graph;
  // A round that narrows a weight shows what else must follow it, such as its bias.
  for (;;) {
    Graph local = graph.empty_copy();
    Partitioner p(graph, local, graph.mesh.tensor_axis());
    check_blocks(p, span);
    p.run([&](Mean& mean) { make_whole(p, mean); });
    for (const auto& [id, ways] : p.narrowed) {
      MeshAxis& over = graph.weights[id].split->over;
      over = coarsened(over, std::gcd(ways, over.size));
    }
    if (!p.narrowed.empty()) continue;

    warn(p, span, warnings);
    for (Diagnostic& warning : warnings) warning.is_warning = true;
    return local;
  }
}

}  // namespace ppl
