#include "interp/compiler/search/layer_options.h"

#include <bit>
#include <map>
#include <set>

#include "interp/compiler/cost/estimate_costs.h"
#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/jobs/match_rules.h"

namespace ppl {
namespace {

using Nodes = std::vector<NodeId>;

// Some nodes as a graph of their own, with nameless stubs for what they read elsewhere.
Graph extract(const Graph& graph, const Nodes& nodes) {
  Graph own{.scopes = graph.scopes, .layers = graph.layers};
  std::map<NodeId, NodeId> ids;
  for (const NodeId id : nodes) {
    Node node = graph.nodes[id];
    for (Value& input : node.inputs) {
      const auto [entry, fresh] = ids.try_emplace(input.node, own.size());
      const Node& source = graph.nodes[input.node];
      if (fresh)
        own.nodes.push_back({.op = source.op, .outputs = source.outputs, .job = source.job});
      input.node = entry->second;
    }
    ids[id] = own.size();
    const auto forward = ids.find(node.origin.forward);
    node.origin.forward = forward == ids.end() ? no_id : forward->second;
    own.nodes.push_back(std::move(node));
  }
  return own;
}

// Prices a set of kept nodes as replay() would act on it, but without building a graph.
class Pricer {
 public:
  Pricer(const Graph& layer, const Rates& rates) : layer_(layer) {
    for (const Node& node : layer.nodes) {
      seconds_.push_back(node.name.empty() ? 0 : rates.seconds_of(node));
    }
  }

  LayerOption price(const std::vector<Mark>& marks) const {
    LayerOption option;
    std::vector<uint32_t> held(layer_.size());  // A bit for each output.
    std::vector<bool> replayed(layer_.size());
    // A tensor that is gathered again just for a weight's gradient costs the same in every option.
    const auto need = [&](const auto& self, const Node& reader, int32_t segment,
                          bool timed) -> void {
      for (const Value& input : reader.inputs) {
        const Node& source = layer_.nodes[input.node];
        const Mark& mark = marks[input.node];
        if (source.op->role != Role::compute || source.job != JobKind::forward) continue;
        if (!mark.drops(source, segment)) {
          const uint32_t bit = 1U << input.output;
          if ((held[input.node] & bit) == 0)
            option.held_bytes += source.outputs[input.output].bytes();
          held[input.node] |= bit;
        } else if (!replayed[input.node]) {
          const bool counts = timed || !source.transient;
          replayed[input.node] = counts;
          if (counts) option.seconds += seconds_[input.node];
          self(self, source, mark.segment, counts);
        }
      }
    };
    for (const Node& node : layer_.nodes) {
      const NodeId forward = node.origin.forward;
      if (node.job != JobKind::forward)
        need(need, node, forward == no_id ? no_id : marks[forward].segment, false);
    }
    return option;
  }

  double seconds_of(NodeId id) const { return seconds_[id]; }

 private:
  const Graph& layer_;
  std::vector<double> seconds_;
};

class OptionSearch {
 public:
  OptionSearch(Graph layer, std::string target, const Rates& rates)
      : layer_(std::move(layer)), target_(std::move(target)), pricer_(layer_, rates) {}

  std::vector<LayerOption> run() {
    std::vector options{pricer_.price(std::vector<Mark>(layer_.size()))};
    const std::optional<std::vector<Mark>> bare = match({});
    if (!bare) return options;
    find_keeps(*bare);
    for (const Choice& choice : explore(*bare)) {
      // In reverse order, since a chain can't start at an op that a rule above it keeps.
      std::vector<KeepWords> keeps;
      for (size_t keep = keeps_.size(); keep-- > 0;) {
        if (has(choice.chosen, keep)) keeps.push_back(keeps_[keep].words);
      }
      if (const auto marks = match(keeps)) {
        LayerOption& option = options.emplace_back(pricer_.price(*marks));
        option.target = target_;
        option.keeps = std::move(keeps);
      }
    }
    keep_pareto_front(options);
    return options;
  }

 private:
  // What one `keep` rule keeps.
  struct Keep {
    KeepWords words;
    Nodes nodes;
    int64_t bytes = 0;
    double seconds = 0;
  };

  struct Choice {
    uint64_t chosen = 0;  // A bit for each of `keeps_`.
    int64_t held_bytes = 0;
    double seconds = 0;
  };

  // They bound the search in a layer of very many ops, where the cheapest go without a rule.
  static constexpr size_t max_keeps = 40;
  static constexpr size_t max_tries = 40'000;

  static bool has(uint64_t set, size_t keep) { return (set >> keep & 1) != 0; }

  std::optional<std::vector<Mark>> match(const std::vector<KeepWords>& keeps) const {
    EachRule rule{.target = {{}, target_}};
    for (const KeepWords& words : keeps) rule.keeps.push_back(words.rule({}));
    try {
      return match_rules(layer_, {rule}, {0});
    } catch (const Diagnostic&) {
      return std::nullopt;
    }
  }

  // Every `keep` rule that might match. The simplest come first: modules, then ops, then chains.
  std::vector<KeepWords> list_rules() const {
    std::set<KeepWords> modules, ops, chains;
    for (const Node& node : layer_.nodes) {
      if (node.name.empty()) continue;
      const std::string op(node.op->name);
      if (node.origin.scope != no_id) modules.insert({layer_.scopes[node.origin.scope].name});
      ops.insert({{op}, {.op = op, .only_first = true}});
      for (const Value& input : node.inputs) {
        const Node& source = layer_.nodes[input.node];
        const std::string earlier(source.op->name);
        if (!source.name.empty())
          chains.insert({{.op = op, .after = earlier}, {.op = earlier, .before = op}});
      }
    }
    modules.erase(KeepWords{});
    std::vector<KeepWords> rules;
    for (const auto* kind : {&modules, &ops, &chains})
      rules.insert(rules.end(), kind->begin(), kind->end());
    return rules;
  }

  // For each op, finds the rule that keeps it and the fewest other bytes.
  void find_keeps(const std::vector<Mark>& bare) {
    std::map<NodeId, Keep> narrowest;
    for (const KeepWords& words : list_rules()) {
      const auto marks = match({words});
      Keep keep{words};
      for (NodeId id = 0; marks && id < layer_.size(); ++id) {
        if ((*marks)[id].kept_by == no_id || !bare[id].inner) continue;
        keep.nodes.push_back(id);
        keep.bytes += layer_.nodes[id].outputs[0].bytes();
        keep.seconds += pricer_.seconds_of(id);
      }
      for (const NodeId id : keep.nodes) {
        const auto [best, fresh] = narrowest.try_emplace(id, keep);
        if (keep.bytes < best->second.bytes) best->second = keep;
      }
    }
    for (const auto& [id, keep] : narrowest) {
      const bool known = std::ranges::count(keeps_, keep.nodes, &Keep::nodes) > 0;
      if (!known && !layer_.nodes[id].transient) keeps_.push_back(keep);
    }
    while (keeps_.size() > max_keeps)
      keeps_.erase(std::ranges::min_element(keeps_, {}, &Keep::seconds));
  }

  // Toggles one or two rules of each choice on the Pareto front, until that finds no more.
  std::vector<Choice> explore(const std::vector<Mark>& bare) const {
    std::vector<Choice> best;
    std::set<uint64_t> tried;
    std::set<uint64_t> expanded;
    const auto consider = [&](uint64_t chosen) {
      if (!tried.insert(chosen).second) return;
      std::vector<Mark> marks = bare;
      for (size_t keep = 0; keep < keeps_.size(); ++keep) {
        if (!has(chosen, keep)) continue;
        for (const NodeId id : keeps_[keep].nodes) marks[id].kept_by = 0;
      }
      const LayerOption priced = pricer_.price(marks);
      best.push_back({chosen, priced.held_bytes, priced.seconds});
    };
    consider(0);
    consider((uint64_t{1} << keeps_.size()) - 1);
    for (;;) {
      // Of equals, the one with fewest rules stays.
      std::ranges::stable_sort(best, {},
                               [](const Choice& choice) { return std::popcount(choice.chosen); });
      keep_pareto_front(best);
      const auto next = std::ranges::find_if(
          best, [&](const Choice& choice) { return expanded.insert(choice.chosen).second; });
      if (next == best.end() || tried.size() > max_tries) return best;
      const uint64_t from = next->chosen;
      for (size_t i = 0; i < keeps_.size(); ++i) {
        for (size_t j = 0; j <= i; ++j) consider(from ^ (uint64_t{1} << i | uint64_t{1} << j));
      }
    }
  }

  Graph layer_;
  std::string target_;
  Pricer pricer_;
  std::vector<Keep> keeps_;
};

// Where the ops of a call lie.
struct Extent {
  int32_t layer = 0;  // As in Origin::layer().
  int64_t ops = 0;
  bool spans_layers = false;
};

std::vector<Extent> find_extents(const Graph& graph) {
  std::vector<Extent> extents(graph.scopes.size());
  for (const Node& node : graph.nodes) {
    if (node.name.empty()) continue;
    for (ScopeId s = node.origin.scope; s != no_id; s = graph.scopes[s].parent) {
      Extent& extent = extents[s];
      extent.spans_layers |= extent.ops++ > 0 && extent.layer != node.origin.layer();
      extent.layer = node.origin.layer();
    }
  }
  return extents;
}

// For each layer, the type of the call that has most ops, of those that lie wholly within it.
std::map<int32_t, std::string> find_targets(const Graph& graph,
                                            const std::vector<Extent>& extents) {
  std::map<int32_t, int64_t> most;
  std::map<int32_t, std::string> targets;
  for (size_t s = 0; s < extents.size(); ++s) {
    const auto [layer, ops, spans_layers] = extents[s];
    if (spans_layers || ops <= most[layer]) continue;
    most[layer] = ops;
    targets[layer] = graph.scopes[s].type;
  }
  return targets;
}

// The outermost calls that lie wholly before or after the layers, each with its layer and a word
// that stands for no call elsewhere. The model's own call is none of them.
std::vector<std::pair<int32_t, std::string>> find_outer_calls(const Graph& graph,
                                                              const std::vector<Extent>& extents) {
  using Home = std::pair<ScopeId, std::optional<int32_t>>;  // The caller, and the only layer.
  std::map<std::string, std::set<Home>> homes;
  for (size_t s = 0; s < extents.size(); ++s) {
    const Scope& scope = graph.scopes[s];
    const auto [layer, ops, spans_layers] = extents[s];
    const Home home{scope.parent, spans_layers || ops == 0 ? std::nullopt : std::optional(layer)};
    for (const std::string& word : {scope.name, scope.type}) homes[word].insert(home);
  }
  std::vector<std::pair<int32_t, std::string>> calls;
  std::vector<bool> covered(extents.size());
  for (size_t s = 1; s < extents.size(); ++s) {
    const Scope& scope = graph.scopes[s];
    const auto [layer, ops, spans_layers] = extents[s];
    covered[s] = scope.parent != no_id && covered[scope.parent];
    if (covered[s] || spans_layers || ops == 0 || (layer >= 0 && layer < graph.layers)) continue;
    for (const std::string& word : {scope.name, scope.type}) {
      if (covered[s] || word.empty() || homes[word].size() > 1) continue;
      covered[s] = true;
      if (std::ranges::count(calls, std::pair(layer, word)) == 0) calls.emplace_back(layer, word);
    }
  }
  return calls;
}

}  // namespace

Span span_of_rule(std::string text) {
  const auto size = static_cast<uint32_t>(text.size());
  return {std::make_shared<const Source>(Source{"fit", std::move(text)}), 0, size};
}

std::string KeepWords::text() const {
  return fmt::format("keep {}{}{}{}", only_first ? "1 " : "", op,
                     after.empty() ? "" : " after " + after,
                     before.empty() ? "" : " before " + before);
}

KeepRule KeepWords::rule(const Span& span) const {
  const auto chain = [&](const std::string& word) {
    return std::vector<Label>(word.empty() ? 0 : 1, {span, word});
  };
  return {span, only_first ? std::optional<int64_t>(1) : std::nullopt, chain(after), chain(op),
          chain(before)};
}

std::vector<Site> list_sites(const Graph& graph, const StageSizes& sizes, const Rates& rates,
                             KnownOptions& known) {
  const std::vector<int> stage_of = stages_of_sublayers(sizes);
  std::map<std::pair<int32_t, int>, Nodes> nodes;  // By layer and stage.
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op->role == Role::compute)
      nodes[{node.origin.layer(), stage_of[node.origin.sublayer]}].push_back(id);
  }
  std::vector<Site> sites;
  const auto add_site = [&](Site::Kind kind, int32_t layer, int stage, const std::string& target) {
    const Nodes& own = nodes[{layer, stage}];
    std::string likeness = target;
    for (const NodeId id : own) {
      const Node& node = graph.nodes[id];
      const bool named = !node.name.empty() && node.origin.scope != no_id;
      likeness += fmt::format(" {}:{}:{}", named ? graph.scopes[node.origin.scope].name : "",
                              node.op->name, node.outputs[0].bytes());
    }
    const auto [entry, fresh] = known.try_emplace(likeness);
    if (fresh) entry->second = OptionSearch(extract(graph, own), target, rates).run();
    sites.push_back({kind, layer, stage, entry->second});
  };

  const std::vector<Extent> extents = find_extents(graph);
  std::map<int32_t, std::string> targets = find_targets(graph, extents);
  for (int32_t layer = 0; layer < graph.layers; ++layer) {
    const int first = stage_of[Origin::first_sublayer(layer)];
    const int second = stage_of[Origin::first_sublayer(layer) + 1];
    add_site(first == second ? Site::Kind::layer : Site::Kind::first_sublayer, layer, first,
             targets[layer]);
    if (first != second) add_site(Site::Kind::second_sublayer, layer, second, targets[layer]);
  }
  for (const auto& [layer, word] : find_outer_calls(graph, extents)) {
    add_site(layer < 0 ? Site::Kind::before_layers : Site::Kind::after_layers, layer,
             layer < 0 ? stage_of.front() : stage_of.back(), word);
    if (sites.back().options.size() == 1) sites.pop_back();
  }
  return sites;
}

std::vector<std::vector<EachRule>> list_plain_rules(const Graph& graph) {
  const auto is_in_layers = [&](int32_t layer) { return layer >= 0 && layer < graph.layers; };
  const std::vector<Extent> extents = find_extents(graph);
  std::set<std::string> layer_types, inner_types;
  for (const auto& [layer, type] : find_targets(graph, extents)) {
    if (is_in_layers(layer)) layer_types.insert(type);
  }
  for (size_t s = 0; s < extents.size(); ++s) {
    const auto [layer, ops, spans_layers] = extents[s];
    const std::string& type = graph.scopes[s].type;
    if (ops > 0 && !spans_layers && is_in_layers(layer) && !layer_types.contains(type))
      inner_types.insert(type);
  }

  const auto each = [](const std::string& type, bool on_first_stage) {
    const Span span = span_of_rule("each " + type + (on_first_stage ? " where stage == 0" : ""));
    EachRule rule{span, {span, type}};
    if (on_first_stage) rule.condition = [](const RuleContext& op) { return op.stage == 0; };
    return rule;
  };
  std::vector<std::vector<EachRule>> lists;
  for (const bool on_first_stage : {false, true}) {
    for (const std::string op : {"", "flash_attn", "matmul"}) {
      std::vector<EachRule>& rules = lists.emplace_back();
      for (const std::string& type : layer_types) {
        rules.push_back(each(type, on_first_stage));
        if (!op.empty()) rules.back().keeps = {KeepWords{op}.rule(span_of_rule("keep " + op))};
      }
    }
  }
  for (const std::string& type : inner_types) lists.push_back({each(type, false)});
  return lists;
}

}  // namespace ppl
