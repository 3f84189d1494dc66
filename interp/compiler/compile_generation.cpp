#include "interp/compiler/compile_generation.h"

#include <algorithm>

#include "interp/compiler/cost/estimate_costs.h"
#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/jobs/evaluation_graph.h"
#include "interp/compiler/lower/add_second_entry.h"
#include "interp/compiler/lower/verify.h"
#include "interp/compiler/meaning/split_tokens.h"

namespace ppl {
namespace {

// Enough for the products to run at full speed, in little memory.
constexpr int64_t most_prefill_tokens = 512;

// The passes of training, which find nothing to differentiate.
Graph forward_jobs(Graph traced, const Strategy& strategy, const PassObserver& observer) {
  Graph graph = fix_meaning(std::move(traced), strategy, observer).graph;
  const StageSizes sizes = size_stages(graph, strategy);
  const Variants no_rules{{std::vector<Mark>(graph.size())}};
  graph = form_jobs(cut_stages(std::move(graph), sizes), no_rules, observer);
  const auto state = graph.state;
  graph = evaluation_graph(std::move(graph));
  graph.state = state;
  return graph;
}

bool have_one_state(const Graph& a, const Graph& b) {
  return std::ranges::equal(*a.variables, *b.variables, [](const Variable& x, const Variable& y) {
    return x.name == y.name && x.bytes() == y.bytes() && x.next == y.next;
  });
}

}  // namespace

GenerationPlan compile_generation(const Graph& traced, int64_t known_tokens, Strategy strategy,
                                  const CompileOptions& options) {
  const int ranks = traced.mesh.pp;
  strategy.whole_logits = true;
  strategy.pipeline = {.order = Order(ranks), .chunks = 1, .microbatches = 1};
  for (int rank = 0; rank < ranks; ++rank)
    strategy.pipeline.order[rank] = {{JobKind::forward, rank}};

  const int64_t length = strategy.batch.seq_len;
  const auto in_turns = [&](int64_t turns) {
    return turns > 1 ? split_into_turns(traced, static_cast<int32_t>(turns)) : std::nullopt;
  };
  const std::optional<Graph> one_token = in_turns(length);
  const Graph decode = forward_jobs(one_token.value_or(traced), strategy, options.after_pass);
  const PlacedState state = place_state(decode, ranks_of_stages(strategy.pipeline), ranks);
  const auto assemble_entry = [&](const Graph& graph) {
    Assembly entry =
        assemble(graph, state, strategy.pipeline, estimate_costs(graph, options.rates, ranks),
                 nullptr, strategy, options.machine);
    entry.plan.takes_turns = one_token.has_value();
    return entry;
  };
  GenerationPlan generation{assemble_entry(decode)};
  verify(generation.assembly);
  if (!one_token || known_tokens < 2) return generation;

  const int64_t turns =
      std::max<int64_t>((length - 1) / std::min(known_tokens, most_prefill_tokens) + 1, 2);
  std::optional<Graph> many_tokens = in_turns(turns);
  if (!many_tokens) return generation;
  const Graph prefill = forward_jobs(std::move(*many_tokens), strategy, options.after_pass);
  if (!have_one_state(decode, prefill)) return generation;
  add_second_entry(generation.assembly, assemble_entry(prefill_graph(prefill)));
  generation.prefill_tokens = (length - 1) / turns + 1;
  return generation;
}

}  // namespace ppl
