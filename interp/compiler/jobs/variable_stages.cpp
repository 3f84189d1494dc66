#include "interp/compiler/jobs/variable_stages.h"

#include <algorithm>

namespace ppl {

std::vector<std::vector<int32_t>> find_variable_stages(const Graph& microbatch) {
  std::vector<std::vector<int32_t>> stages(microbatch.variables->size());
  const auto add = [&](VariableId variable, int32_t stage) {
    if (variable == no_id) return;
    std::vector<int32_t>& list = stages[variable];
    const auto at = std::ranges::lower_bound(list, stage);
    if (at == list.end() || *at != stage) list.insert(at, stage);
  };
  for (const Node& node : microbatch.nodes) {
    for (const Value& x : node.inputs)
      add(microbatch.nodes[x.node].variable_of(x.output), node.stage);
    if (node.accumulator == no_id) continue;
    add(node.accumulator, node.stage);
    add(microbatch.variable(node.accumulator).owner, node.stage);
  }
  for (size_t weight = 0; weight < microbatch.weights.size(); ++weight) {
    if (stages[weight].empty()) stages[weight] = {0};
  }
  return stages;
}

}  // namespace ppl
