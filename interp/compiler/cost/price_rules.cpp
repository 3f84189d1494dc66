#include "interp/compiler/cost/price_rules.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "interp/compiler/jobs/fuse.h"
#include "interp/compiler/jobs/offload.h"
#include "interp/compiler/jobs/replay.h"

namespace ppl {
namespace {

// What `replay` changes of a graph's nodes. Putting that back takes far less time than a copy.
class Wiring {
 public:
  explicit Wiring(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      ids_.push_back(node.origin.forward);
      for (const Value& input : node.inputs) ids_.push_back(input.node);
    }
  }

  void restore(Graph& replayed) const {
    std::erase_if(replayed.nodes, [](const Node& node) { return node.replay; });
    auto id = ids_.begin();
    for (Node& node : replayed.nodes) {
      node.origin.forward = *id++;
      node.offloaded = false;
      for (Value& input : node.inputs) input.node = *id++;
    }
  }

 private:
  std::vector<NodeId> ids_;
};

}  // namespace

std::vector<RuleEffect> price_rules(Graph graph, const Variants& variants,
                                    const std::vector<EachRule>& rules, int stages,
                                    const Rates* rates) {
  std::vector<RuleEffect> effects;
  for (const EachRule& each : rules) {
    effects.push_back({.rule = std::string(each.span.text()), .span = each.span});
    for (const KeepRule& keep : each.keeps)
      effects.push_back(
          {.rule = std::string(keep.span.text()), .span = keep.span, .is_keep = true});
  }
  if (effects.empty()) return effects;
  for (NodeId id = 0; id < graph.size(); ++id) {
    std::set<int32_t> keeping;
    for (const std::vector<Mark>& marks : variants.marks) {
      if (marks[id].is_matched()) keeping.insert(marks[id].kept_by);
    }
    for (const int32_t rule : keeping) effects[rule].kept.push_back(graph.nodes[id].name);
  }

  if (!rates) return effects;
  const std::vector<int32_t> kinds =
      variants.of_microbatch.empty() ? std::vector{0} : variants.of_microbatch;
  const Wiring wiring(graph);
  graph.state.reset();  // No rule changes what that costs.
  // Fusing takes long, and changes a price only where several ops are replayed together, or
  // their results are offloaded.
  const bool fuses = std::ranges::any_of(variants.marks, [](const std::vector<Mark>& marks) {
    return std::ranges::any_of(marks, [](const Mark& mark) {
      return (mark.inner && !mark.alone) || mark.offloaded_by != no_id;
    });
  });
  const auto totals_under = [&](int32_t count) {
    RuleEffect totals;
    for (int32_t kind = 0; kind < std::ssize(variants.marks); ++kind) {
      std::vector<Mark> so_far = variants.marks[kind];
      for (Mark& mark : so_far) {
        if (mark.kept_by >= count) mark.kept_by = no_id;
        if (mark.offloaded_by >= count) mark.offloaded_by = no_id;
        if (mark.covered_by >= count) mark = {.offloaded_by = mark.offloaded_by};
      }
      const double share =
          static_cast<double>(std::ranges::count(kinds, kind)) / static_cast<double>(kinds.size());
      graph = replay(std::move(graph), so_far);
      const Costs costs = fuses ? estimate_costs(offload(fuse(graph)), *rates, stages)
                                : estimate_costs(graph, *rates, stages);
      wiring.restore(graph);
      for (const StageCost& stage : costs.stages) {
        totals.held_bytes += std::llround(share * static_cast<double>(stage.forward_bytes));
        totals.seconds += share * (stage.forward_seconds + stage.seconds(JobKind::backward));
      }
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
