#pragma once

#include <set>
#include <vector>

#include "runtime/links/transport.h"
#include "runtime/plan/plan.h"

namespace ppl {

// Those of its collectives.
std::set<MeshAxis> axes_of(const Body& body);
std::set<MeshAxis> axes_of(const RankPlan& program);

// The ranks of the group that this one is in.
std::vector<int> group_of(MeshAxis axis, int rank);

// The routes and groups that the plan uses.
Topology topology_of(const Plan& plan);

// The most routes and groups between nodes that any rank has, without those that carry only a few
// numbers.
int most_network_links(const Topology& topology, int per_node);

}  // namespace ppl
