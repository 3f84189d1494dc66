#include "interp/passes/place_state.h"

#include "interp/graph/op.h"

namespace ppl {
namespace {

void find_residents(const Graph& graph, const std::vector<int>& rank_of_stage, State& state) {
  for (const Node& node : graph.nodes) {
    const int rank = rank_of_stage[node.stage];
    RankState& own = state.ranks[rank];
    for (const Value& input : node.inputs) {
      const Node& source = graph.nodes[input.node];
      if (source.op->role == Role::weight) own.weights[std::get<WeightId>(source.attributes)];
      if (source.op->role == Role::constant) own.constants[input.node];
    }
    if (node.accumulator == no_id) continue;
    state.accumulator_ranks[node.accumulator] = rank;
    if (const WeightId weight = graph.accumulators[node.accumulator]; weight != no_id) {
      own.weights[weight];
    }
  }

  // A weight that nothing uses still has its values, on the first rank.
  for (auto rank = static_cast<int>(state.ranks.size()); rank-- > 0;) {
    for (const auto& [weight, _] : state.ranks[rank].weights) state.weight_owners[weight] = rank;
  }
  for (WeightId weight = 0; weight < std::ssize(graph.weights); ++weight) {
    state.ranks[state.weight_owners[weight]].weights[weight];
  }
}

void give_addresses(const Graph& graph, int ranks, RankState& state) {
  Memory& memory = state.memory;
  const auto take = [&](int64_t& kind, int64_t bytes) {
    const int64_t address = state.bytes;
    state.bytes += aligned(bytes);
    kind += bytes;
    memory.workspace += aligned(bytes) - bytes;
    return address;
  };

  constexpr int64_t float_bytes = size_of(DType::f32);
  const int64_t weights = std::ssize(graph.weights);
  state.own_totals = take(memory.workspace, (weights + 1) * float_bytes);
  state.gathered_totals = take(memory.workspace, ranks * (weights + 1) * float_bytes);
  state.totals = take(memory.workspace, (weights + 2) * float_bytes);
  for (auto& [node, address] : state.constants) {
    address = take(memory.workspace, graph.nodes[node].outputs[0].bytes());
  }

  for (int32_t id = 0; id < std::ssize(graph.accumulators); ++id) {
    const WeightId weight = graph.accumulators[id];
    if (weight == no_id) state.accumulators[id] = state.own_totals + weights * float_bytes;
    if (state.weights.contains(weight)) state.weights[weight].accumulators.push_back(id);
  }

  for (auto& [id, weight] : state.weights) {
    const int64_t elements = count_elements(graph.weights[id].shape);
    const int64_t bytes = elements * float_bytes;
    const bool trained = !weight.accumulators.empty();
    weight.master = weight.working = take(memory.weights, elements * size_of(graph.precision));
    if (graph.precision != DType::f32) {
      weight.master = take(trained ? memory.optimizer : memory.weights, bytes);
    }
    if (!trained) continue;
    for (const int32_t use : weight.accumulators)
      state.accumulators[use] = take(memory.gradients, bytes);
    weight.mean = take(memory.optimizer, bytes);
    weight.variance = take(memory.optimizer, bytes);
  }
}

}  // namespace

State place_state(const Graph& graph, const std::vector<int>& rank_of_stage, int ranks) {
  State state{.ranks = std::vector<RankState>(ranks),
              .accumulator_ranks = std::vector<int>(graph.accumulators.size()),
              .weight_owners = std::vector<int>(graph.weights.size())};
  find_residents(graph, rank_of_stage, state);
  for (RankState& rank : state.ranks) give_addresses(graph, ranks, rank);
  return state;
}

}  // namespace ppl
