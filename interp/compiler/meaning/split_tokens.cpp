#include "interp/compiler/meaning/split_tokens.h"

#include <algorithm>
#include <utility>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"
#include "kernels/cuda/products/attention_sizes.h"

namespace ppl {
namespace {

constexpr int64_t few_parts = 4;
constexpr int64_t long_stretch = cuda::products::Budget{}.least_run;

// A GPU's kernels want long stretches of whole blocks.
bool suits_kernels(const Split& split, const Shape& rows) {
  const int64_t stretch = split.local_part_extent(rows);
  return !split.pads(rows) && stretch % cuda::products::cudnn_block == 0 && stretch >= long_stretch;
}

// A sample is cut into parts, and each rank takes one stretch of each. The more parts, the more
// evenly the ranks share the work under a causal mask, a window or documents.
Split deal_tokens(const Shape& rows, MeshAxis over) {
  constexpr int64_t most_parts = 32;
  // The work is that of the last rank, whose queries come latest.
  const auto cost_of = [&](const Split& split) {
    return std::pair(!suits_kernels(split, rows),
                     split.local_part_extent(rows) * (split.parts * over.size + over.size - 1));
  };
  Split best{1, over};
  for (Split split = best; split.parts <= most_parts; ++split.parts) {
    if (rows[1] % split.parts != 0 || split.part_extent(rows) < over.size) continue;
    if (split.parts > few_parts && split.local_part_extent(rows) < long_stretch) break;
    if (cost_of(split) < cost_of(best)) best = split;
  }
  return best;
}

// Each rank has a term of each mean: that of its own tokens, or an equal share of a sample's.
void take_term(Partitioner& p, Mean& mean) {
  const Layout layout = Layout::of(mean.per_sample ? std::vector<Split>{} : std::vector{*p.tokens});
  mean.values = p.get(mean.values, layout);
  mean.weights = p.get(mean.weights, layout);
  if (mean.per_sample) mean.weights = ops::scale(p.b, mean.weights, 1.0 / p.group.size);
}

Graph partition_tokens(Graph& graph, const Split& tokens, bool in_turns) {
  Graph local = graph.empty_copy();
  Partitioner p(graph, local, tokens, in_turns);
  p.run([&](Mean& mean) { take_term(p, mean); });
  return local;
}

// A model may also compute what only training needs, such as a sum over all its tokens.
void keep_only_logits(Graph& graph) {
  const Mean& logits = graph.means[0];
  std::vector<bool> is_needed(graph.size());
  is_needed[logits.values.node] = is_needed[logits.weights.node] = true;
  std::vector<NodeId> order;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!is_needed[id] && !has_effect(graph.nodes[id])) continue;
    for (const Value& x : graph.nodes[id].inputs) is_needed[x.node] = true;
    order.push_back(id);
  }
  graph.rearrange({order.rbegin(), order.rend()});
}

}  // namespace

Graph split_tokens(Graph graph, const Span& span, std::vector<Diagnostic>& warnings) {
  if (graph.mesh.cp == 1) return graph;
  const Shape rows = graph.means[0].weights.shape();
  if (graph.mesh.cp > rows[1]) {
    throw Diagnostic(span, "`mesh.cp` is {}, but a sample has only {} tokens to share out",
                     graph.mesh.cp, rows[1])
        .help("give the other ranks to `mesh.dp`, or raise `data.seq_len`");
  }
  const Split tokens = deal_tokens(rows, graph.mesh.context_axis());
  const int64_t unit = few_parts * long_stretch * graph.mesh.cp;
  if (rows[1] > unit && (tokens.parts < few_parts || !suits_kernels(tokens, rows))) {
    warnings.push_back(
        Diagnostic(
            span,
            "samples of {} tokens don't divide well over {} ranks, which costs time and memory",
            rows[1], graph.mesh.cp)
            .help(fmt::format("choose a `data.seq_len` that is a multiple of {}", unit))
            .as_warning());
  }
  return partition_tokens(graph, tokens, false);
}

std::optional<Graph> split_into_turns(Graph graph, int32_t turns) {
  const MeshAxis time{turns, graph.mesh.ranks()};
  Graph local = partition_tokens(graph, {1, time}, true);
  keep_only_logits(local);
  const auto mixes_turns = [&](const Node& node) {
    return node.collective() && node.collective()->over == time;
  };
  if (std::ranges::any_of(local.nodes, mixes_turns)) return std::nullopt;
  return local;
}

}  // namespace ppl
