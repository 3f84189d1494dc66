#include "runtime/links/topology.h"

#include <algorithm>
#include <map>

#include "runtime/plan/nccl_budget.h"

namespace ppl {

std::set<MeshAxis> axes_of(const Body& body) {
  std::set<MeshAxis> axes;
  for (const Action& action : body.actions) {
    const auto* start = std::get_if<Start>(&action);
    if (start && start->collective()) axes.insert(start->collective()->over);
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
  std::map<std::vector<int>, int> groups;  // With their blocks.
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
        groups[group_of(axis, rank)] = nccl_budget::blocks_of(mesh, axis);
      }
    }
  }
  const std::vector<int> everybody = group_of({mesh.ranks(), 1}, 0);
  const auto used = groups.extract(everybody);
  Topology topology{.ranks = mesh.ranks(),
                    .routes = {routes.begin(), routes.end()},
                    .groups = {everybody},
                    .blocks = {used ? used.mapped() : nccl_budget::light_blocks},
                    .nccl_bytes = nccl_budget::nccl_bytes(mesh)};
  for (const auto& [members, blocks] : groups) {
    topology.groups.push_back(members);
    topology.blocks.push_back(blocks);
  }
  for (int group = 0; mesh.ep > 1 && group < std::ssize(topology.groups); ++group) {
    const std::vector<int>& members = topology.groups[group];
    if (members == group_of(mesh.expert_axis(), members[0])) topology.with_all_to_all.insert(group);
  }
  return topology;
}

int most_network_links(const Topology& topology, int per_node) {
  std::vector<int> links(topology.ranks);
  const auto count = [&](const std::vector<int>& members) {
    if (members.front() / per_node == members.back() / per_node) return;
    for (const int member : members) ++links[member];
  };
  for (const auto& [from, to] : topology.routes) count({from, to});
  for (size_t group = 0; group < topology.groups.size(); ++group) {
    if (topology.blocks[group] != nccl_budget::light_blocks) count(topology.groups[group]);
  }
  return std::ranges::max(links);
}

}  // namespace ppl
