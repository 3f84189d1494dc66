#include "interp/compiler/lower/add_optimizer.h"

#include <algorithm>

#include "interp/compiler/lower/state_body.h"

namespace ppl {
namespace {

// All ranks go through the same list of messages, so they can't wait for each other in a cycle.
void swap_tied_gradients(RankPlan& plan, int rank, const Graph& graph, const State& state) {
  const RankState& own = state.ranks[rank];
  int32_t events = 0;
  for (const auto& [id, sum] : own.accumulators) {
    const WeightId weight = graph.accumulators[id].weight;
    if (weight == no_id) continue;
    const int64_t bytes = own.weights.at(weight).elements * size_of(DType::f32);
    const auto transfer = [&, part = sum.own](Transfer::Direction direction, int peer) {
      plan.step.emplace_back(
          Transfer{direction, peer, part.offset, bytes, events++, part.per_replica});
    };
    if (const int source = state.rank_of_stage[state.accumulator_stages[id]]; source != rank) {
      transfer(Transfer::Direction::receive, source);
      continue;
    }
    for (int peer = 0; peer < std::ssize(state.ranks); ++peer) {
      if (peer != rank && state.ranks[peer].weights.contains(weight)) {
        transfer(Transfer::Direction::send, peer);
      }
    }
  }
  for (int32_t event = 0; event < events; ++event) plan.step.emplace_back(Await{event});
  plan.events = std::max(plan.events, events);
}

StateArray gradient_of(const RankState& own, const WeightState& weight, size_t use = 0) {
  return {own.accumulators.at(weight.accumulators[use]).own, {weight.elements}};
}

// Leaves in `peer_totals` what this place in the pipeline knows of the totals.
Body measure_gradient(int rank, const Graph& graph, const State& state, int32_t event) {
  const RankState& own = state.ranks[rank];
  Body body;
  for (const auto& [id, weight] : own.weights) {
    if (weight.accumulators.empty()) continue;
    const StateArray gradient = gradient_of(own, weight);
    for (size_t use = 1; use < weight.accumulators.size(); ++use) {
      launch(body, kernel::binary(kernel::Arithmetic::add),
             {gradient, gradient_of(own, weight, use), gradient});
    }
    if (state.weight_owners[id] == rank) {
      launch(body, kernel::SumSquares{}, {gradient, {float_at(own.own_totals, id), {}}});
    }
  }
  const int64_t count = count_totals(graph);
  const StateArray totals{fixed_at(own.own_totals), {count}};
  const StateArray summed{fixed_at(own.peer_totals), {count}};
  const MeshAxis peers = graph.mesh.peers();
  if (peers.size == 1) {
    launch(body, kernel::copy(), {totals, summed});
    return body;
  }
  launch(body, kernel::binary(kernel::Arithmetic::multiply),
         {totals, {fixed_at(own.shares), {count}}, summed});
  body.actions.emplace_back(
      Communicate{{.over = peers}, summed.place, summed.place, count, DType::f32, event});
  body.actions.emplace_back(Await{event});
  return body;
}

Body update(int rank, const Graph& graph, const State& state, const kernel::AdamW& optimizer) {
  const RankState& own = state.ranks[rank];
  const int64_t weights = std::ssize(graph.weights);
  const int64_t count = count_totals(graph);
  const StateArray norm{float_at(own.totals, count), {}};
  Body body;
  // Each entry but the flag is zero on all ranks but one, so this sum is exact.
  launch(body, kernel::Sum{},
         {{fixed_at(own.gathered_totals), {1, std::ssize(state.ranks), count}},
          {fixed_at(own.totals), {count}}});
  launch(body, kernel::RootOfSum{}, {{fixed_at(own.totals), {weights}}, norm});
  // The norm gains loss - loss, so a loss that isn't finite also holds back the update.
  const StateArray loss{float_at(own.totals, weights), {}};
  const StateArray own_loss{float_at(own.own_totals, weights), {}};
  launch(body, kernel::binary(kernel::Arithmetic::subtract), {loss, loss, own_loss});
  launch(body, kernel::binary(kernel::Arithmetic::add), {norm, own_loss, norm});
  launch(body, kernel::fill(0), {own_loss});

  for (const auto& [id, weight] : own.weights) {
    if (weight.accumulators.empty()) continue;
    const Shape shape{weight.elements};
    std::vector<StateArray> arrays{norm,
                                   gradient_of(own, weight),
                                   {weight.master, shape},
                                   {fixed_at(weight.mean), shape},
                                   {fixed_at(weight.variance), shape}};
    if (graph.precision != DType::f32) arrays.push_back({weight.copy, shape, graph.precision});
    kernel::AdamW step = optimizer;
    if (graph.weights[id].shape.size() < 2) step.weight_decay = 0;
    launch(body, step, arrays);
    std::get<Launch>(body.actions.back()).updates = id;
    // AdamW clears only what it reads.
    for (const int32_t use : weight.accumulators) {
      const Accumulator& sum = own.accumulators.at(use);
      if (use == weight.accumulators[0] && sum.elements == weight.elements) continue;
      launch(body, kernel::fill(0), {{fixed_at(sum.address), {sum.elements}}});
    }
  }
  return body;
}

}  // namespace

void add_optimizer(RankPlan& plan, int rank, const Graph& graph, const State& state,
                   const kernel::AdamW& optimizer) {
  const RankState& own = state.ranks[rank];
  swap_tied_gradients(plan, rank, graph, state);
  Body measure = measure_gradient(rank, graph, state, plan.events++);
  plan.step.emplace_back(add_body(plan, {JobKind::measure_gradient}, std::move(measure)));
  const int64_t bytes = count_totals(graph) * size_of(DType::f32);
  plan.step.emplace_back(AllGather{own.peer_totals, own.gathered_totals, bytes});
  plan.step.emplace_back(add_body(plan, {JobKind::update}, update(rank, graph, state, optimizer)));
}

}  // namespace ppl
