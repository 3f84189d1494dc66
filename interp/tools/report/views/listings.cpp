// Lists of ops: those of a job, of a whole graph, and those that `keep` rules matched.

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

#include "interp/tools/report/nodes.h"
#include "interp/tools/report/units.h"
#include "interp/tools/report/views.h"

namespace ppl {
namespace {

Record tensor_record(const Tensor& tensor, const std::string& layout) {
  return {{"dtype", Text(std::string(name_of(tensor.dtype)))},
          {"shape", list_of(tensor.shape)},
          {"layout", Text(layout)},
          {"bytes", tensor.bytes()}};
}

std::string id_of(NodeId node, size_t output) {
  return output == 0 ? fmt::format("%{}", node) : fmt::format("%{}.{}", node, output);
}

std::string job_of(const Node& node) {
  return (is_scheduled(node.job) ? std::to_string(node.stage) : "") + static_cast<char>(node.job);
}

// Some of a graph's nodes. The graph must outlive it.
struct Listing {
  explicit Listing(const Graph& graph) : graph(graph), layouts(describe_layouts(graph)) {}

  Record record_of(NodeId id, SourceLines& lines) const {
    const Node& node = graph.nodes[id];
    List inputs, outputs;
    for (const Value& input : node.inputs) {
      Record read = tensor_record(graph.nodes[input.node].outputs[input.output],
                                  layouts[input.node][input.output]);
      read.add("id", input.node);
      read.add("name", Text(name_of(graph, graph.nodes[input.node].maker(input.output))));
      read.add("seen_as", list_of(input.shape()));
      inputs.add(read);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i)
      outputs.add(tensor_record(node.outputs[i], layouts[id][i]));
    return {{"id", id},
            {"name", Text(name_of(graph, node))},
            {"op", Text(ops_in(node))},
            {"phase", Text(std::string(phase_of(node)))},
            {"stage", node.stage},
            {"job", Text(std::string(1, static_cast<char>(node.job)))},
            {"line", Text(lines.of(node).place)},
            {"inputs", inputs},
            {"outputs", outputs}};
  }

  // What runs once works on flat shards.
  bool has_layouts() const { return graph.mesh.tp > 1 && is_scheduled(graph.nodes[0].job); }

  Row heads() const { return {"", "name", "op", "result", has_layouts() ? "layout" : ""}; }

  Row row_of(NodeId id, size_t output, std::string op) const {
    const Node& node = graph.nodes[id];
    const std::string_view phase = phase_of(node);
    std::string name;
    if (!is_scheduled(node.job)) {
      const VariableId variable = node.variable_of(output);
      name = variable == no_id ? name_of(graph, node) : graph.variable(variable).name;
    } else if (!op.empty() || node.fusion) {
      name = name_of(graph, node.maker(output)) +
             (phase == "forward" ? "" : fmt::format(" ({})", phase));
    }
    return {id_of(id, output), std::move(name), std::move(op), describe(node.outputs[output]),
            has_layouts() ? layouts[id][output] : ""};
  }

  // "matmul(%3, %7)", with `+=` if it adds to a gradient or a mean, and `=` if it assigns a
  // variable.
  std::string call_of(NodeId id) const {
    const Node& node = graph.nodes[id];
    std::vector<std::string> inputs;
    for (const Value& input : node.inputs) inputs.push_back(id_of(input.node, input.output));
    if (inputs.empty()) return std::string(node.op->name);
    if (node.op->role == Role::compute && node.collective())
      inputs.emplace_back(graph.mesh.name_of(node.collective()->over));
    return fmt::format("{}{}({})",
                       node.accumulator != no_id ? "+= "
                       : has_effect(node)        ? "= "
                                                 : "",
                       ops_in(node), fmt::join(inputs, ", "));
  }

  const Graph& graph;
  std::vector<std::vector<std::string>> layouts;
  std::vector<NodeId> nodes;
};

struct JobOps : Listing {
  JobOps(const Compiled& compiled, const Argument& name)
      : Listing(compiled.graph),
        compiled(compiled),
        timeline(predict_timeline(compiled)),
        job(find_job(timeline, name)) {
    nodes = nodes_of(compiled, timeline[job].job);
  }

  // What becomes of each output that outlives the job.
  std::map<std::pair<NodeId, size_t>, std::string> fates() const {
    const Job& own = timeline[job].job;
    std::map<std::pair<NodeId, size_t>, std::string> fates;
    for (const Handoff& handoff : compiled.assembly.handoffs) {
      if (handoff.writer.stage != own.stage) continue;
      for (const JobType& reader : handoff.readers) {
        if (reader.stage == own.stage && covers(own.kind, reader.kind)) continue;
        std::string& fate = fates[{handoff.node, handoff.output}];
        const std::string more = reader.stage == own.stage ? "kept" : "sent";
        fate = fate.empty() || fate == more ? more : "kept, sent";
      }
    }
    return fates;
  }

  Record value() const {
    SourceLines lines(graph);
    Record record = job_record(timeline, job);
    record.add("ops", list_of(nodes, [&](NodeId id) {
                 Record op = record_of(id, lines);
                 op.add("seconds", compiled.rates->seconds_of(graph.nodes[id]));
                 return op;
               }));
    return record;
  }

  // What comes from outside the job has a row before its first reader.
  std::string text(const Style& style) const {
    const TimedJob& timed = timeline[job];
    auto fate = fates();
    std::vector<Row> rows{heads()};
    rows[0].insert(rows[0].end(), {"time", ""});
    std::set<std::pair<NodeId, size_t>> listed;
    for (const NodeId id : nodes) {
      const Node& node = graph.nodes[id];
      for (const Value& input : node.inputs) {
        if (!listed.emplace(input.node, input.output).second) continue;
        const Node& source = graph.nodes[input.node];
        rows.push_back(row_of(input.node, input.output,
                              source.op->role == Role::compute ? "from " + job_of(source)
                                                               : std::string(source.op->name)));
      }
      for (size_t output = 0; output < node.outputs.size(); ++output) {
        listed.emplace(id, output);
        Row& row = rows.emplace_back(row_of(id, output, output == 0 ? call_of(id) : ""));
        row.push_back(output == 0 ? format_seconds(compiled.rates->seconds_of(node)) : "");
        row.push_back(fate[{id, output}]);
      }
    }
    return wrapped(fmt::format("{} runs {} on rank {}, in {}.", name_of(timed.job),
                               counted(std::ssize(nodes), "op"), job.rank,
                               format_seconds(timed.end - timed.start)),
                   style.width) +
           (nodes.empty() ? "" : "\n" + table(rows, "lllllrl"));
  }

  const Compiled& compiled;
  StepTimeline timeline;
  JobRef job;
};

struct GraphOps : Listing {
  using Listing::Listing;

  List value() const {
    SourceLines lines(graph);
    return list_of(nodes, [&](NodeId id) { return record_of(id, lines); });
  }

  std::string text(const Style& style) const {
    std::vector<Row> rows{heads()};
    rows[0].emplace_back("job");
    for (const NodeId id : nodes) {
      const Node& node = graph.nodes[id];
      for (size_t output = 0; output < node.outputs.size(); ++output) {
        rows.push_back(row_of(id, output, output == 0 ? call_of(id) : ""));
        const bool runs = node.op->role == Role::compute || !is_scheduled(node.job);
        rows.back().push_back(runs && node.op->role != Role::variable ? job_of(node) : "");
      }
    }
    const std::string match =
        std::ssize(nodes) < graph.size() ? fmt::format(", of which {} match", nodes.size()) : "";
    return wrapped(fmt::format("After {} the graph has {}{}.", pass, counted(graph.size(), "node"),
                               match),
                   style.width) +
           (nodes.empty() ? "" : "\n" + table(rows, "l"));
  }

  std::string pass;
};

struct Kept {
  static constexpr size_t first_ops = 16;  // What the text shows of a long list.

  const Compiled& compiled;
  std::map<std::string_view, const Node*> by_name;

  // Of all its outputs.
  int64_t bytes_of(const std::string& name) const {
    int64_t bytes = 0;
    for (const Tensor& output : by_name.at(name)->outputs) bytes += output.bytes();
    return bytes;
  }

  List value() const {
    List rules;
    for (const RuleEffect& effect : compiled.recompute) {
      if (!effect.is_keep) continue;
      const List ops = list_of(effect.kept, [&](const std::string& name) {
        const Node& node = *by_name.at(name);
        return Record{{"name", Text(name)},
                      {"stage", node.stage},
                      {"shape", list_of(node.outputs[0].shape)},
                      {"bytes", bytes_of(name)}};
      });
      rules.add(Record{{"rule", Text(effect.rule)},
                       {"bytes", effect.held_bytes},
                       {"seconds", effect.seconds},
                       {"ops", ops}});
    }
    return rules;
  }

  std::string text(const Style& style) const {
    std::vector<std::string> parts;
    for (const RuleEffect& effect : compiled.recompute) {
      if (!effect.is_keep) continue;
      std::vector<Row> rows{{"  op", "stage", "result", "size"}};
      const size_t shown = effect.kept.size() > 2 * first_ops ? first_ops : effect.kept.size();
      for (const std::string& name : std::span(effect.kept).first(shown)) {
        const Node& node = *by_name.at(name);
        rows.push_back({"  " + name, std::to_string(node.stage), describe(node.outputs[0]),
                        format_bytes(bytes_of(name))});
      }
      if (shown < effect.kept.size()) {
        rows.push_back(
            {fmt::format("  ({} more, in `kept()`)", effect.kept.size() - shown), "", "", ""});
      }
      parts.push_back(
          wrapped(fmt::format("`{}` matches {}: {} and {} for each microbatch.", effect.rule,
                              counted(std::ssize(effect.kept), "op"),
                              format_change(effect.held_bytes), format_change(effect.seconds)),
                  style.width) +
          table(rows, "lllr"));
    }
    return parts.empty() ? "The plan has no `keep` rule.\n"
                         : fmt::format("{}", fmt::join(parts, "\n"));
  }
};

}  // namespace

View ops_view(const Compiled& compiled, const Argument& job) {
  JobOps ops(compiled, job);
  if (const Job& found = ops.timeline[ops.job].job; !is_scheduled(found.kind)) {
    throw Diagnostic(*job.span, "`{}` runs none of the model's ops", name_of(found))
        .help("ask for an F, B, I or W job");
  }
  return View::of(std::move(ops));
}

View graph_view(const Graph& graph, std::string_view pass, const Argument& match) {
  GraphOps ops(graph);
  ops.pass = pass;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto matches = [&](const Node& member) {
      return name_of(graph, member).find(match.text()) != std::string::npos;
    };
    if (!match.given() || std::ranges::any_of(graph.nodes[id].members(), matches))
      ops.nodes.push_back(id);
  }
  return View::of(std::move(ops));
}

View kept_view(const Compiled& compiled) {
  Kept kept{compiled};
  for (const Node& node : compiled.graph.nodes) {
    // The gathers of `zero = 3` come after the rules, and may repeat a name.
    for (const Node& member : node.members()) {
      if (!member.replay && !node.of_zero) kept.by_name.emplace(member.name, &member);
    }
  }
  return View::of(std::move(kept));
}

}  // namespace ppl
