#include "interp/passes/price_rules.h"

#include "interp/passes/replay.h"

namespace ppl {

std::vector<RuleEffect> price_rules(const Graph& graph, const std::vector<Mark>& marks,
                                    const Strategy& strategy, const Rates& rates) {
  std::vector<RuleEffect> effects;
  for (const EachRule& each : strategy.recompute) {
    effects.push_back({.rule = std::string(each.span.text())});
    for (const KeepRule& keep : each.keeps)
      effects.push_back({.rule = std::string(keep.span.text())});
  }
  if (effects.empty()) return effects;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (marks[id].is_matched()) effects[marks[id].kept_by].kept.push_back(graph.nodes[id].name);
  }

  const auto totals_under = [&](int32_t rules) {
    std::vector<Mark> so_far = marks;
    for (Mark& mark : so_far) {
      if (mark.kept_by >= rules) mark.kept_by = no_id;
      if (mark.covered_by >= rules) mark = {};
    }
    RuleEffect totals;
    for (const StageCost& stage :
         estimate_costs(replay(graph, so_far), rates, strategy.pipeline.stages()).stages) {
      totals.held_bytes += stage.forward_bytes;
      totals.seconds += stage.seconds(JobKind::backward);
    }
    return totals;
  };
  RuleEffect before = totals_under(0);
  for (int32_t rule = 0; rule < std::ssize(effects); ++rule) {
    const RuleEffect after = totals_under(rule + 1);
    effects[rule].held_bytes = after.held_bytes - before.held_bytes;
    effects[rule].seconds = after.seconds - before.seconds;
    before = after;
  }
  return effects;
}

}  // namespace ppl
