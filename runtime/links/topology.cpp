#include "runtime/links/topology.h"

namespace ppl {

std::set<MeshAxis> axes_of(const Body& body) {
  std::set<MeshAxis> axes;
  for (const Action& action : body.actions) {
    if (const auto* start = std::get_if<Start>(&action)) axes.insert(start->collective()->over);
  }
  return axes;
}

std::set<MeshAxis> axes_of(const RankPlan& program) {
  std::set<MeshAxis> axes;
  for (const Body& body : program.bodies) axes.merge(axes_of(body));
  return axes;
}

std::vector<int> group_of(MeshAxis axis, int rank) {
  const int first = rank - static_cast<int>(axis.coordinate(rank)) * axis.stride;
  std::vector<int> members(axis.size);
  for (int i = 0; i < axis.size; ++i) members[i] = first + i * axis.stride;
  return members;
}

Topology topology_of(const Plan& plan) {
  const Mesh& mesh = plan.mesh;
  std::set<std::pair<int, int>> routes;
  std::set<std::vector<int>> groups;
  std::set<std::vector<int>> heavy;
  for (int pipeline_rank = 0; pipeline_rank < mesh.pp; ++pipeline_rank) {
    std::set<int> receivers;
    for (const Instruction& instruction : plan.ranks[pipeline_rank].step) {
      const Transfer* transfer = transfer_of(instruction);
      if (transfer && transfer->direction == Transfer::Direction::send) {
        receivers.insert(transfer->peer);
      }
    }
    const std::set<MeshAxis> axes = axes_of(plan.ranks[pipeline_rank]);
    for (const int rank : group_of(mesh.peers(), mesh.rank_at(pipeline_rank, 0))) {
      for (const int receiver : receivers) routes.emplace(rank, mesh.rank_at(receiver, rank));
      for (const MeshAxis axis : axes) {
        if (axis.coordinate(rank) != 0) continue;
        groups.insert(group_of(axis, rank));
        // By its use and not by its messages' sizes, which could make the order of a sum depend on
        // pp.
        if (!mesh.spans(axis, &Mesh::pp)) heavy.insert(group_of(axis, rank));
      }
    }
  }
  Topology topology{mesh.ranks(), {routes.begin(), routes.end()}, {group_of({mesh.ranks(), 1}, 0)}};
  groups.erase(topology.groups[0]);
  topology.groups.insert(topology.groups.end(), groups.begin(), groups.end());
  for (int group = 0; group < std::ssize(topology.groups); ++group) {
    if (!heavy.contains(topology.groups[group])) topology.light_groups.push_back(group);
  }
  return topology;
}

}  // namespace ppl
