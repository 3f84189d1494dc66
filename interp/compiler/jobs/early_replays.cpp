#include "interp/compiler/jobs/early_replays.h"

#include <algorithm>
#include <map>

#include "interp/compiler/graph/op.h"

namespace ppl {

bool reads_later_stage(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.inputs, [&](const Value& input) {
    const Node& source = graph.nodes[input.node];
    return source.op->role == Role::compute && source.stage > node.stage;
  });
}

Graph hoist_replays(Graph graph) {
  // The first node of each stage's backward pass. If it is in W, no I job comes between.
  std::map<int32_t, NodeId> heads;
  std::vector<std::pair<NodeId, NodeId>> places;  // The node that each goes before, and itself.
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool backward = node.op->role == Role::compute && node.part != JobKind::forward;
    const NodeId head = backward ? heads.try_emplace(node.stage, id).first->second : id;
    const Node& first = graph.nodes[head];
    const auto is_ready = [&](const Value& input) { return places[input.node].first < 2 * head; };
    const bool hoisted = node.replay && graph.whole_piece(node) == graph.whole_piece(first) &&
                         node.part == first.part && std::ranges::all_of(node.inputs, is_ready);
    places.emplace_back(hoisted ? 2 * head - 1 : 2 * id, id);
  }
  std::ranges::sort(places);
  std::vector<NodeId> order;
  for (const auto& [place, id] : places) order.push_back(id);
  graph.rearrange(order);
  return graph;
}

void add_replay_jobs(RankPlan& plan) {
  std::vector<Instruction> step;
  std::vector<bool> receives(plan.events);  // Whether each event's latest use was a receive.
  for (Instruction& instruction : plan.step) {
    if (const auto* transfer = std::get_if<Transfer>(&instruction)) {
      receives[transfer->event] = transfer->direction == Transfer::Direction::receive;
    }
    if (const auto* run = std::get_if<Run>(&instruction);
        run && plan.bodies[run->body].replay_actions > 0) {
      auto at = step.end();
      while (std::holds_alternative<Await>(at[-1]) && receives[std::get<Await>(at[-1]).event]) --at;
      Run early = *run;
      early.job.kind = JobKind::replay;
      step.emplace(at, std::move(early));
    }
    step.push_back(std::move(instruction));
  }
  plan.step = std::move(step);
}

}  // namespace ppl
