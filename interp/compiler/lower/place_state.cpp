#include "interp/compiler/lower/place_state.h"

#include "interp/compiler/graph/variable_users.h"

namespace ppl {
namespace {

int64_t& bytes_of(Memory& memory, Variable::Kind kind) {
  switch (kind) {
    case Variable::Kind::weights: return memory.weights;
    case Variable::Kind::gradients: return memory.gradients;
    case Variable::Kind::optimizer: return memory.optimizer;
    case Variable::Kind::workspace: break;
  }
  return memory.workspace;
}

void give_address(const Graph& graph, VariableId id, RankState& rank) {
  if (rank.addresses[id] != RankState::absent) return;
  const Variable& variable = graph.variable(id);
  if (variable.on_host) {
    rank.addresses[id] = host_start + rank.memory.host;
    rank.memory.host += aligned(variable.bytes());
    return;
  }
  rank.addresses[id] = rank.bytes;
  rank.bytes += aligned(variable.bytes());
  bytes_of(rank.memory, variable.kind) += variable.bytes();
  rank.memory.workspace += aligned(variable.bytes()) - variable.bytes();
  if (variable.next != no_id) give_address(graph, variable.next, rank);
}

}  // namespace

std::optional<Ref> RankState::find(const Graph& graph, VariableId id) const {
  const Variable& variable = graph.variable(id);
  const bool is_part = variable.within != no_id;
  const int64_t address = addresses[is_part ? variable.within : id];
  if (address == absent) return std::nullopt;
  return Ref{.offset = address + variable.offset * size_of(variable.dtype),
             .per_replica = is_part && variable.is_sharded() ? variable.bytes() : 0,
             .replicas = variable.shard.shards};
}

PlacedState place_state(const Graph& graph, const std::vector<int>& rank_of_stage, int ranks) {
  const RankState empty{std::vector(graph.variables->size(), RankState::absent)};
  PlacedState state{std::vector(ranks, empty), rank_of_stage, find_variable_stages(graph)};
  std::vector<bool> follows(graph.variables->size());
  for (const Variable& variable : *graph.variables) {
    if (variable.next != no_id) follows[variable.next] = true;
  }
  for (VariableId id = 0; id < std::ssize(*graph.variables); ++id) {
    const Variable& variable = graph.variable(id);
    if (variable.within != no_id || follows[id]) continue;
    if (variable.owner == no_id) {
      for (RankState& rank : state.ranks) give_address(graph, id, rank);
      continue;
    }
    for (const int32_t stage : state.stages[variable.owner])
      give_address(graph, id, state.ranks[rank_of_stage[stage]]);
  }
  return state;
}

}  // namespace ppl
