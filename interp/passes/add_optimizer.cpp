#include "interp/passes/add_optimizer.h"

#include <algorithm>

namespace ppl {
namespace {

struct Operand {
  int64_t address;
  Shape shape;
  DType dtype = DType::f32;
};

void launch(Body& body, kernel::Operation operation, const std::vector<Operand>& operands) {
  Launch launch{.kernel = {.operation = std::move(operation)}};
  for (const Operand& operand : operands) {
    launch.kernel.operands.push_back(Tensor::dense(operand.dtype, operand.shape));
    launch.operands.push_back({.offset = operand.address});
  }
  body.actions.emplace_back(std::move(launch));
}

int64_t float_at(int64_t address, int64_t index) { return address + index * size_of(DType::f32); }

// All ranks go through the same list of messages, so they can't wait for each other in a cycle.
void swap_tied_gradients(RankPlan& plan, int rank, const Graph& graph, const State& state) {
  const RankState& own = state.ranks[rank];
  int32_t events = 0;
  for (const auto& [id, address] : own.accumulators) {
    const WeightId weight = graph.accumulators[id];
    if (weight == no_id) continue;
    const int64_t bytes = count_elements(graph.weights[weight].shape) * size_of(DType::f32);
    const auto transfer = [&, address = address](Transfer::Direction direction, int peer) {
      plan.step.emplace_back(Transfer{direction, peer, address, bytes, events++});
    };
    if (state.accumulator_ranks[id] != rank) {
      transfer(Transfer::Direction::receive, state.accumulator_ranks[id]);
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

Body measure_gradient(int rank, const Graph& graph, const State& state) {
  const RankState& own = state.ranks[rank];
  Body body;
  for (const auto& [id, weight] : own.weights) {
    if (weight.accumulators.empty()) continue;
    const Shape& shape = graph.weights[id].shape;
    const Operand gradient{own.accumulators.at(weight.accumulators[0]), shape};
    for (size_t use = 1; use < weight.accumulators.size(); ++use) {
      const Operand more{own.accumulators.at(weight.accumulators[use]), shape};
      launch(body, kernel::Binary{kernel::Arithmetic::add}, {gradient, more, gradient});
      launch(body, kernel::Fill{0}, {more});
    }
    if (state.weight_owners[id] == rank) {
      launch(body, kernel::SumSquares{}, {gradient, {float_at(own.own_totals, id), {}}});
    }
  }
  return body;
}

Body update(int rank, const Graph& graph, const State& state, const kernel::AdamW& optimizer) {
  const RankState& own = state.ranks[rank];
  const int64_t weights = std::ssize(graph.weights);
  const Operand norm{float_at(own.totals, weights + 1), {}};
  Body body;
  // Each entry is zero on all ranks but one, so this sum is exact.
  launch(body, kernel::Sum{},
         {{own.gathered_totals, {1, std::ssize(state.ranks), weights + 1}},
          {own.totals, {weights + 1}}});
  launch(body, kernel::RootOfSum{}, {{own.totals, {weights}}, norm});
  launch(body, kernel::Fill{0}, {{float_at(own.own_totals, weights), {}}});

  for (const auto& [id, weight] : own.weights) {
    if (weight.accumulators.empty()) continue;
    const Shape& shape = graph.weights[id].shape;
    std::vector<Operand> operands{norm,
                                  {own.accumulators.at(weight.accumulators[0]), shape},
                                  {weight.master, shape},
                                  {weight.mean, shape},
                                  {weight.variance, shape}};
    if (weight.working != weight.master)
      operands.push_back({weight.working, shape, graph.precision});
    kernel::AdamW step = optimizer;
    if (shape.size() < 2) step.weight_decay = 0;
    launch(body, step, operands);
  }
  return body;
}

}  // namespace

Body set_up_state(const Graph& graph, const RankState& state) {
  Body body;
  for (const auto& [id, address] : state.constants) {
    const Node& node = graph.nodes[id];
    launch(body, std::get<kernel::Operation>(node.attributes),
           {{address, node.outputs[0].shape, node.outputs[0].dtype}});
  }
  for (const auto& [id, at] : state.weights) {
    const Weight& weight = graph.weights[id];
    const Operand master{at.master, weight.shape};
    if (weight.initializer) launch(body, *weight.initializer, {master});
    if (at.working != at.master) {
      launch(body, kernel::Copy{}, {master, {at.working, weight.shape, graph.precision}});
    }
  }
  return body;
}

void add_optimizer(RankPlan& plan, int rank, const Graph& graph, const State& state,
                   const kernel::AdamW& optimizer) {
  const auto run = [&](JobKind kind, Body body) {
    plan.step.emplace_back(Run{.job = {kind}, .body = static_cast<int32_t>(plan.bodies.size())});
    plan.bodies.push_back(std::move(body));
  };
  const RankState& own = state.ranks[rank];
  swap_tied_gradients(plan, rank, graph, state);
  run(JobKind::measure_gradient, measure_gradient(rank, graph, state));
  plan.step.emplace_back(
      AllGather{own.own_totals, own.gathered_totals, float_at(0, std::ssize(graph.weights) + 1)});
  run(JobKind::update, update(rank, graph, state, optimizer));
}

}  // namespace ppl
