#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"

namespace ppl {

// A variable of the host, for as long as one job has it on the device.
struct HostVisit {
  VariableId variable = no_id;
  // Indices into the job's nodes. It is fetched when the visit before it begins, so that its copy
  // runs beside that one's work.
  size_t fetched_at = 0;
  size_t first = 0;
  size_t last = 0;
  NodeId writer = no_id;  // The last node to assign it, if any does.
};

// In the order of their first nodes.
std::vector<HostVisit> find_host_visits(const Graph& graph, const std::vector<NodeId>& nodes);

}  // namespace ppl
