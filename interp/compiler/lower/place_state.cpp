#include "interp/compiler/lower/place_state.h"

#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

void find_residents(const Graph& graph, const std::vector<int>& rank_of_stage, State& state) {
  for (const Node& node : graph.nodes) {
    const int rank = rank_of_stage[node.stage];
    RankState& own = state.ranks[rank];
    for (const Value& input : node.inputs) {
      const Node& source = graph.nodes[input.node];
      if (source.weight_use()) own.weights[source.weight_use()->weight];
      if (source.op->role == Role::constant) own.constants[input.node];
    }
    if (node.accumulator == no_id) continue;
    state.accumulator_stages[node.accumulator] = node.stage;
    if (const WeightId weight = graph.accumulators[node.accumulator].weight; weight != no_id) {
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
  const int64_t totals_bytes = count_totals(graph) * float_bytes;
  state.own_totals = take(memory.workspace, totals_bytes);
  state.flag = state.own_totals + (weights + 1) * float_bytes;
  state.shares = take(memory.workspace, totals_bytes);
  state.peer_totals = take(memory.workspace, totals_bytes);
  state.gathered_totals = take(memory.workspace, ranks * totals_bytes);
  state.totals = take(memory.workspace, totals_bytes + float_bytes);
  for (auto& [node, address] : state.constants) {
    address = take(memory.workspace, graph.nodes[node].outputs[0].bytes());
  }

  for (int32_t id = 0; id < std::ssize(graph.accumulators); ++id) {
    const WeightId weight = graph.accumulators[id].weight;
    if (weight == no_id) state.accumulators[id] = {state.own_totals + weights * float_bytes, 1};
    if (state.weights.contains(weight)) state.weights[weight].accumulators.push_back(id);
  }

  const Mesh& mesh = graph.mesh;
  for (auto& [id, weight] : state.weights) {
    const bool trained = !weight.accumulators.empty();
    const int64_t slice = count_elements(graph.weights[id].local_shape());
    weight.sharded = trained ? mesh.shards_optimizer() : mesh.shards_weights();
    weight.elements = weight.sharded ? mesh.shard_elements(slice) : slice;
    // An array of the rank's own elements, or of all the replicas' with its own among them.
    const auto take_array = [&, &weight = weight](int64_t& kind, DType dtype, bool of_all) {
      const int64_t own_bytes = weight.elements * size_of(dtype);
      const bool among = of_all && weight.sharded;
      return Ref{.offset = take(kind, among ? mesh.dp * own_bytes : own_bytes),
                 .per_replica = among ? own_bytes : 0};
    };
    weight.master = weight.copy =
        take_array(memory.weights, graph.precision, !mesh.shards_weights());
    weight.working = weight.copy.offset;
    if (graph.precision != DType::f32) {
      weight.master = take_array(trained ? memory.optimizer : memory.weights, DType::f32, false);
    }
    if (!trained) continue;
    for (const int32_t use : weight.accumulators) {
      const Ref own = take_array(memory.gradients, DType::f32, !mesh.shards_gradients());
      state.accumulators[use] = {own.offset, weight.elements * (own.per_replica > 0 ? mesh.dp : 1),
                                 own};
    }
    weight.mean = take_array(memory.optimizer, DType::f32, false).offset;
    weight.variance = take_array(memory.optimizer, DType::f32, false).offset;
  }
}

}  // namespace

HeldWeight WeightState::held() const {
  if (accumulators.empty()) return {master};
  return {master, Ref{.offset = mean}, Ref{.offset = variance}};
}

Portion portion_of(const Graph& graph, WeightId id, bool sharded) {
  const Weight& weight = graph.weights[id];
  return {weight.slice(), sharded ? graph.mesh.data_axis() : MeshAxis{},
          count_elements(weight.local_shape())};
}

State place_state(const Graph& graph, const std::vector<int>& rank_of_stage, int ranks) {
  State state{.ranks = std::vector<RankState>(ranks),
              .rank_of_stage = rank_of_stage,
              .accumulator_stages = std::vector<int>(graph.accumulators.size()),
              .weight_owners = std::vector<int>(graph.weights.size())};
  find_residents(graph, rank_of_stage, state);
  for (RankState& rank : state.ranks) give_addresses(graph, ranks, rank);
  return state;
}

}  // namespace ppl
