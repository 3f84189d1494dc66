#include "interp/compiler/graph/variable_users.h"

#include <algorithm>

namespace ppl {
namespace {

VariableUsers find_users(const Graph& microbatch, int32_t (*user_of)(const Node&)) {
  VariableUsers users(microbatch.variables->size());
  const auto add = [&](VariableId variable, int32_t user) {
    if (variable == no_id) return;
    std::vector<int32_t>& list = users[variable];
    const auto at = std::ranges::lower_bound(list, user);
    if (at == list.end() || *at != user) list.insert(at, user);
  };
  for (const Node& node : microbatch.nodes) {
    const int32_t user = user_of(node);
    for (const Value& x : node.inputs) add(microbatch.nodes[x.node].variable_of(x.output), user);
    for (const VariableId sum : microbatch.accumulators_of(node)) {
      add(sum, user);
      add(microbatch.variable(sum).owner, user);
    }
  }
  for (size_t weight = 0; weight < microbatch.weights.size(); ++weight) {
    if (users[weight].empty()) users[weight] = {0};
  }
  return users;
}

}  // namespace

VariableUsers find_variable_stages(const Graph& microbatch) {
  return find_users(microbatch, [](const Node& node) { return node.stage; });
}

VariableUsers find_variable_sublayers(const Graph& microbatch) {
  return find_users(microbatch, [](const Node& node) { return node.origin.sublayer; });
}

}  // namespace ppl
