#include "interp/compiler/lower/set_up_state.h"

#include "interp/compiler/lower/state_body.h"

namespace ppl {
namespace {

kernel::RandomNormal draw_of(const kernel::Operation& initializer, const Portion& portion) {
  auto draw = std::get<kernel::RandomNormal>(initializer);
  draw.portion = portion;
  return draw;
}

}  // namespace

Body initialize_weights(const Graph& graph, const RankState& state) {
  Body body;
  for (const auto& [id, at] : state.weights) {
    const std::optional<kernel::Operation>& initializer = graph.weights[id].initializer;
    if (!initializer) continue;
    launch(body, draw_of(*initializer, portion_of(graph, id, at.sharded)),
           {{at.master, {at.elements}}});
  }
  return body;
}

Body set_up_state(const Graph& graph, const RankState& state) {
  Body body;
  for (const auto& [id, address] : state.constants) {
    const Node& node = graph.nodes[id];
    launch(body, std::get<kernel::Operation>(node.attributes),
           {{fixed_at(address), node.outputs[0].shape, node.outputs[0].dtype}});
  }
  const auto set_share = [&](int64_t index, int peers) {
    launch(body, kernel::fill(1 / static_cast<float>(peers)),
           {{float_at(state.shares, index), {}}});
  };
  const Mesh& mesh = graph.mesh;
  if (mesh.peers().size > 1) {
    set_share(std::ssize(graph.weights), mesh.tp);  // The loss.
    set_share(std::ssize(graph.weights) + 1, 1);    // The flag.
  }
  for (const auto& [id, at] : state.weights) {
    const Portion portion = portion_of(graph, id, at.sharded);
    const StateArray master{at.master, {at.elements}};
    if (graph.precision != DType::f32) {
      launch(body, kernel::copy(), {master, {at.copy, master.shape, graph.precision}});
    }
    const int peers = mesh.peers().size;
    if (peers > 1) set_share(id, peers / portion.slice.over.size / portion.shards.size);
  }
  return body;
}

}  // namespace ppl
