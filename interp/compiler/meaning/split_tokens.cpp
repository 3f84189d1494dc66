#include "interp/compiler/meaning/split_tokens.h"

#include <algorithm>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl {
namespace {

// A sample is cut into parts, and each rank takes one stretch of each. The more parts, the more
// evenly the ranks share the work under a causal mask, a window or documents. Short stretches must
// be whole blocks of the attention kernels, or those would meet keys that they don't see.
Split deal_tokens(const Shape& rows, MeshAxis over) {
  constexpr int64_t most_parts = 32;
  constexpr int64_t most_ragged_parts = 4;
  constexpr int64_t block = 128;
  // That of the last rank, whose queries come latest.
  const auto work_of = [&](const Split& split) {
    return split.local_part_extent(rows) * (split.parts * over.size + over.size - 1);
  };
  Split best{1, over};
  for (Split split = best; split.parts <= most_parts; ++split.parts) {
    if (rows[1] % split.parts != 0 || split.part_extent(rows) < over.size) continue;
    const int64_t stretch = split.local_part_extent(rows);
    const bool suits_kernels =
        split.parts <= most_ragged_parts || stretch % block == 0 || stretch > 8 * block;
    if (suits_kernels && work_of(split) < work_of(best)) best = split;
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

bool means_need_a_collective(const Graph& graph) {
  std::vector<bool> needs(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    needs[id] = node.collective() || std::ranges::any_of(node.inputs, [&](const Value& x) -> bool {
                  return needs[x.node];
                });
  }
  return std::ranges::any_of(graph.means,
                             [&](const Mean& mean) -> bool { return needs[mean.values.node]; });
}

}  // namespace

Graph split_tokens(Graph graph, const Span& span) {
  if (graph.mesh.cp == 1) return graph;
  const Shape rows = graph.means[0].weights.shape();
  if (graph.mesh.cp > rows[1]) {
    throw Diagnostic(span, "`mesh.cp` is {}, but a sample has only {} tokens to share out",
                     graph.mesh.cp, rows[1])
        .help("give the other ranks to `mesh.dp`, or raise `data.seq_len`");
  }
  return partition_tokens(graph, deal_tokens(rows, graph.mesh.context_axis()), false);
}

std::optional<Graph> split_into_turns(Graph graph, int32_t turns) {
  Graph local = partition_tokens(graph, {1, {turns, graph.mesh.ranks()}}, true);
  if (means_need_a_collective(local)) return std::nullopt;
  return local;
}

}  // namespace ppl
