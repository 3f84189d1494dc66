#include "interp/compiler/lower/host_visits.h"

#include <map>

namespace ppl {

std::vector<HostVisit> find_host_visits(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<HostVisit> visits;
  std::map<VariableId, size_t> known;
  const auto use = [&](VariableId id, size_t index, NodeId writer) {
    if (id == no_id || !graph.variable(id).on_host) return;
    const auto [entry, fresh] = known.try_emplace(id, visits.size());
    if (fresh) {
      const HostVisit before = visits.empty() ? HostVisit{id, index, index} : visits.back();
      visits.push_back({id, before.first == index ? before.fetched_at : before.first, index});
    }
    HostVisit& visit = visits[entry->second];
    visit.last = index;
    if (writer != no_id) visit.writer = writer;
  };
  for (size_t index = 0; graph.optimizer_on_host && index < nodes.size(); ++index) {
    const Node& node = graph.nodes[nodes[index]];
    for (const Value& x : node.inputs) use(graph.nodes[x.node].variable_of(x.output), index, no_id);
    for (const VariableId id : node.stored_in) use(id, index, nodes[index]);
  }
  return visits;
}

}  // namespace ppl
