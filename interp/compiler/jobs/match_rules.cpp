#include "interp/compiler/jobs/match_rules.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "interp/compiler/graph/op.h"

namespace ppl {
namespace {

using Nodes = std::vector<NodeId>;

bool names_collective(std::string_view word) {
  using enum Collective::Kind;
  return word == name_of(all_reduce) || word == name_of(all_gather) ||
         word == name_of(reduce_scatter) || word == name_of(to_experts);
}

RuleContext context_of(const Graph& graph, const Node& node, const std::vector<int>& rank_of_stage,
                       int microbatch) {
  const int layer = node.origin.layer();
  return {layer >= 0 && layer < graph.layers ? std::optional(layer) : std::nullopt, node.stage,
          rank_of_stage[node.stage], microbatch};
}

class Matcher {
 public:
  Matcher(const Graph& graph, const std::vector<int>& rank_of_stage, int microbatch)
      : graph_(graph),
        rank_of_stage_(rank_of_stage),
        microbatch_(microbatch),
        readers_(graph.readers()),
        members_(graph.scopes.size()),
        marks_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.nodes[id];
      std::erase_if(readers_[id], [&](NodeId reader) { return graph.nodes[reader].name.empty(); });
      if (node.name.empty()) continue;
      written_.push_back(id);
      for (ScopeId s = node.origin.scope; s != no_id; s = graph.scopes[s].parent) {
        members_[s].push_back(id);
      }
    }
  }

  void match(const EachRule& rule) {
    if (rule.offloads) return match_offload(rule);
    const std::vector<Nodes> segments = find_segments(rule);
    eaches_[rule_++] = &rule;
    for (const KeepRule& keep : rule.keeps) {
      if (!segments.empty()) match(keep, rule, segments);
      ++rule_;
    }
  }

  // Where a rule keeps a partial sum over `tp`, this keeps its reduction too. That is no larger,
  // and the collective then needs no replay.
  void keep_reductions() {
    for (const NodeId id : written_) {
      if (marks_[id].kept_by == no_id || graph_.nodes[id].op->transparent) continue;
      for (NodeId at = id;
           readers_[at].size() == 1 && graph_.nodes[readers_[at][0]].op->transparent;) {
        at = readers_[at][0];
        const Collective* collective = graph_.nodes[at].collective();
        if (!collective) continue;
        if (collective->kind != Collective::Kind::all_gather && marks_[at].kept_by == no_id) {
          marks_[at].kept_by = marks_[id].kept_by;
          marks_[at].implied = true;
        }
        break;
      }
    }
  }

  std::vector<Mark> marks() && { return std::move(marks_); }

 private:
  // The nodes that `word` names at this node: the outermost call of that name around it, or else
  // the node itself if it is such an op, or else nothing.
  std::span<const NodeId> named(const NodeId& id, const std::string& word) const {
    std::span<const NodeId> found;
    if (graph_.nodes[id].op->name == word) found = {&id, 1};
    for (ScopeId s = graph_.nodes[id].origin.scope; s != no_id; s = graph_.scopes[s].parent) {
      if (graph_.scopes[s].type == word || graph_.scopes[s].name == word) found = members_[s];
    }
    return found;
  }

  bool occurs(const std::string& word, const Nodes& among) const {
    return std::ranges::any_of(among, [&](const NodeId& id) { return !named(id, word).empty(); });
  }

  std::vector<std::string> words(const Nodes& among) const {
    std::set<std::string> all;
    for (const NodeId id : among) {
      all.emplace(graph_.nodes[id].op->name);
      for (ScopeId s = graph_.nodes[id].origin.scope; s != no_id; s = graph_.scopes[s].parent) {
        all.insert({graph_.scopes[s].type, graph_.scopes[s].name});
      }
    }
    all.erase("");
    return {all.begin(), all.end()};
  }

  // Calls visit(id, call) for each op that the rule's target names, and whose condition holds.
  template <typename Visit>
  void for_targets(const EachRule& rule, Visit visit) const {
    const std::string& target = rule.target.text;
    if (!occurs(target, written_)) {
      throw Diagnostic(rule.target.span, "the model calls no module or function named `{}`", target)
          .label("matches nothing")
          .suggest(target, words(written_));
    }
    std::map<std::pair<int32_t, int32_t>, bool> answers;  // By layer and stage.
    for (const NodeId& id : written_) {
      const Node& node = graph_.nodes[id];
      const std::span<const NodeId> call = named(id, target);
      if (call.empty()) continue;
      const auto [holds, fresh] = answers.try_emplace({node.origin.layer(), node.stage}, true);
      if (fresh && rule.condition)
        holds->second = rule.condition(context_of(graph_, node, rank_of_stage_, microbatch_));
      if (holds->second) visit(id, call);
    }
  }

  void match_offload(const EachRule& rule) {
    bool matched = false;
    for_targets(rule, [&](NodeId id, std::span<const NodeId> /*call*/) {
      matched = true;
      if (marks_[id].offloaded_by == no_id) marks_[id].offloaded_by = rule_;
    });
    if (!matched && !rule.asks_microbatch) {
      throw Diagnostic(rule.span, "this `offload` rule matches nothing")
          .note(fmt::format("its condition holds for no call of `{}`", rule.target.text));
    }
    ++rule_;
  }

  std::vector<Nodes> find_segments(const EachRule& rule) {
    const std::string& target = rule.target.text;
    // By first node and stage. That is the stage on which the node's layer starts, so that a cut
    // inside a layer divides no segment.
    std::map<std::pair<NodeId, int32_t>, Nodes> calls;
    std::map<int32_t, int32_t> stage_of_layer;
    for (const NodeId id : written_)
      stage_of_layer.try_emplace(graph_.nodes[id].origin.layer(), graph_.nodes[id].stage);
    bool shadowed = false;
    for_targets(rule, [&](NodeId id, std::span<const NodeId> call) {
      if (marks_[id].segment == no_id) {
        calls[{call.front(), stage_of_layer[graph_.nodes[id].origin.layer()]}].push_back(id);
      } else {
        shadowed = true;
      }
    });
    if (calls.empty() && !rule.asks_microbatch) {
      throw Diagnostic(rule.span, "this `each` rule matches nothing")
          .note(shadowed ? "the rules above it cover all its ops, and the first that covers an op "
                           "decides"
                         : fmt::format("its condition holds for no call of `{}`", target));
    }

    std::vector<Nodes> segments;
    for (auto& [key, nodes] : calls) {
      mark_segment(nodes);
      segments.push_back(std::move(nodes));
    }
    return segments;
  }

  void mark_segment(const Nodes& nodes) {
    const int32_t segment = segments_++;
    for (const NodeId id : nodes) marks_[id].segment = segment;
    const bool alone = std::ranges::count_if(nodes, [&](NodeId id) {
                         return !graph_.nodes[id].op->transparent;
                       }) <= 1;
    for (const NodeId id : nodes) {
      marks_[id].covered_by = rule_;
      marks_[id].alone = alone;
      marks_[id].inner = alone || std::ranges::any_of(readers_[id], [&](NodeId reader) {
                           return marks_[reader].segment == segment;
                         });
    }
  }

  // One search for a `keep` rule's chain, in one segment.
  struct Walk {
    std::vector<const Label*> chain;
    size_t first_kept = 0;
    size_t end_kept = 0;
    int64_t limit = 0;
    int64_t matches = 0;
    std::vector<Nodes> path;
    Nodes kept;
  };

  // The ops that read `from`, looking through transparent ones unless `word` names them.
  void collect_readers(const Nodes& from, const std::string& word, std::set<NodeId>& found) const {
    for (const NodeId id : from) {
      for (const NodeId& reader : readers_[id]) {
        if (std::ranges::binary_search(from, reader)) continue;
        if (!named(reader, word).empty()) {
          found.insert(reader);
        } else if (graph_.nodes[reader].op->transparent) {
          collect_readers({reader}, word, found);
        }
      }
    }
  }

  // Extends the path by each op or call that starts at one of the candidates, depth first.
  template <typename Candidates>
  void extend(Walk& walk, const Candidates& candidates) const {
    const std::string& word = walk.chain[walk.path.size()]->text;
    std::set<NodeId> tried;
    for (const NodeId& id : candidates) {
      if (walk.matches == walk.limit) return;
      const std::span<const NodeId> nodes = named(id, word);
      if (nodes.empty() || !tried.insert(nodes.front()).second) continue;
      walk.path.emplace_back(nodes.begin(), nodes.end());
      if (walk.path.size() == walk.chain.size()) {
        ++walk.matches;
        for (size_t i = walk.first_kept; i < walk.end_kept; ++i) {
          walk.kept.insert(walk.kept.end(), walk.path[i].begin(), walk.path[i].end());
        }
      } else {
        std::set<NodeId> next;
        collect_readers(walk.path.back(), walk.chain[walk.path.size()]->text, next);
        extend(walk, next);
      }
      walk.path.pop_back();
    }
  }

  void match(const KeepRule& keep, const EachRule& rule, const std::vector<Nodes>& segments) {
    // Bounds the paths in a graph whose branches keep joining.
    constexpr int64_t max_matches = 100'000;
    // `keep 0` keeps nothing, but its chain must still be there.
    Walk start{.first_kept = keep.after.size(),
               .end_kept = keep.after.size() + keep.ops.size(),
               .limit = std::clamp<int64_t>(keep.count.value_or(max_matches), 1, max_matches)};
    for (const auto* words : {&keep.after, &keep.ops, &keep.before}) {
      for (const Label& word : *words) start.chain.push_back(&word);
    }

    bool matched = false;
    for (const Nodes& segment : segments) {
      Nodes starts;
      std::ranges::copy_if(segment, std::back_inserter(starts), [&](NodeId id) {
        // The segment's result is kept anyway, so it starts only a chain that leads on from it.
        return (marks_[id].inner || start.chain.size() > 1) && marks_[id].kept_by == no_id;
      });
      Walk walk = start;
      extend(walk, starts);
      for (const NodeId id : walk.kept) {
        if (marks_[id].segment != marks_[segment.front()].segment) continue;
        matched = true;
        if (keep.count != 0 && marks_[id].kept_by == no_id) marks_[id].kept_by = rule_;
      }
    }
    if (!matched) throw no_match(keep, rule, start, segments);
  }

  // For a word that stands for none of the ops that `rule` covers.
  Diagnostic not_covered(const Label& word, const EachRule& rule, const Nodes& covered) const {
    const std::string& target = rule.target.text;
    for (const NodeId& id : written_) {
      if (marks_[id].covered_by == no_id || named(id, word.text).empty() ||
          named(id, target).empty())
        continue;
      const EachRule& earlier = *eaches_.at(marks_[id].covered_by);
      return Diagnostic(word.span, "an earlier `each` covers `{}`", word.text)
          .also(earlier.span, "the first `each` that covers an op decides")
          .help(fmt::format("move this `keep` below `each {}`", earlier.target.text));
    }
    Diagnostic absent =
        Diagnostic(word.span, "no op or module named `{}` in `{}`", word.text, target)
            .label("matches nothing")
            .also(rule.target.span, "ops are looked up here");
    if (!occurs(word.text, written_)) return std::move(absent).suggest(word.text, words(covered));
    return std::move(absent).note("a `keep` belongs to the nearest `each` above it");
  }

  Diagnostic no_match(const KeepRule& keep, const EachRule& rule, Walk walk,
                      const std::vector<Nodes>& segments) const {
    const std::vector<const Label*>& chain = walk.chain;
    Nodes covered;
    for (const Nodes& segment : segments)
      covered.insert(covered.end(), segment.begin(), segment.end());
    for (size_t i = 0; i < chain.size(); ++i) {
      const Label& word = *chain[i];
      const bool may_follow = i >= keep.after.size() + keep.ops.size();
      if (occurs(word.text, may_follow ? written_ : covered)) continue;
      if (!names_collective(word.text)) return not_covered(word, rule, covered);
      return not_covered(word, rule, covered)
          .note(
              "a layer has `all_reduce` if `mesh.tp` is above 1, or with `sequence_parallel` "
              "`all_gather` and `reduce_scatter`; it has `all_to_all` if `mesh.ep` is above 1");
    }
    extend(walk, covered);
    return Diagnostic(keep.span, "this `keep` rule matches nothing in `{}`", rule.target.text)
        .note(walk.matches > 0
                  ? fmt::format("each `{}` that would start its chain is kept already, by a rule "
                                "above or as the result of `{}`",
                                chain[0]->text, rule.target.text)
                  : "each op of a chain must read the result of the one before it");
  }

  const Graph& graph_;
  const std::vector<int>& rank_of_stage_;
  int microbatch_;
  Nodes written_;               // The ops that the model wrote, which are all that rules see.
  std::vector<Nodes> readers_;  // Among those.
  std::vector<Nodes> members_;  // Of each scope, at any depth.
  std::vector<Mark> marks_;
  std::map<int32_t, const EachRule*> eaches_;  // By their number among the rules.
  int32_t segments_ = 0;
  int32_t rule_ = 0;
};

}  // namespace

std::vector<Mark> match_rules(const Graph& graph, const std::vector<EachRule>& rules,
                              const std::vector<int>& rank_of_stage, int microbatch) {
  if (rules.empty()) return std::vector<Mark>(graph.size());
  Matcher matcher(graph, rank_of_stage, microbatch);
  for (const EachRule& rule : rules) matcher.match(rule);
  matcher.keep_reductions();
  return std::move(matcher).marks();
}

Variants match_variants(const Graph& graph, const std::vector<EachRule>& rules,
                        const Pipeline& pipeline) {
  // Each variant is a copy of the whole graph, and of every job's body.
  constexpr int32_t max_variants = 32;
  const std::vector<int> rank_of = ranks_of_stages(pipeline);
  const auto asking = std::ranges::find(rules, true, &EachRule::asks_microbatch);
  if (asking == rules.end()) return {{match_rules(graph, rules, rank_of)}};

  // A condition gives one answer for a layer on a stage, so one node of each is enough to ask
  // about.
  std::map<std::pair<int32_t, int32_t>, const Node*> samples;
  for (const Node& node : graph.nodes)
    samples.try_emplace({node.origin.layer(), node.stage}, &node);
  Variants variants;
  std::map<std::vector<bool>, int32_t> kinds;
  for (int microbatch = 0; microbatch < pipeline.microbatches; ++microbatch) {
    std::vector<bool> answers;
    for (const EachRule& rule : rules) {
      for (const auto& [key, node] : samples) {
        if (rule.asks_microbatch)
          answers.push_back(rule.condition(context_of(graph, *node, rank_of, microbatch)));
      }
    }
    const auto [kind, fresh] = kinds.try_emplace(answers, static_cast<int32_t>(kinds.size()));
    if (kind->second == max_variants) {
      throw Diagnostic(asking->span, "the rules tell apart more than {} kinds of microbatches",
                       max_variants);
    }
    if (fresh) variants.marks.push_back(match_rules(graph, rules, rank_of, microbatch));
    variants.of_microbatch.push_back(kind->second);
  }
  int32_t number = 0;
  for (const EachRule& rule : rules) {
    const auto covers_any = [&](const std::vector<Mark>& marks) {
      return std::ranges::count(marks, number,
                                rule.offloads ? &Mark::offloaded_by : &Mark::covered_by) > 0;
    };
    if (std::ranges::none_of(variants.marks, covers_any)) {
      throw Diagnostic(rule.span, "this `{}` rule matches nothing",
                       rule.offloads ? "offload" : "each")
          .note(fmt::format("in none of the {} microbatches does its condition hold for an op that "
                            "no rule above covers",
                            pipeline.microbatches));
    }
    number += 1 + static_cast<int32_t>(rule.keeps.size());
  }
  if (kinds.size() == 1) variants.of_microbatch.clear();
  return variants;
}

}  // namespace ppl
