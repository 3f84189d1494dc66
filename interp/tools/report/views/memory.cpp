// What fills a rank's arena. The rows of each list add up to the plan's `peak`.

#include <algorithm>
#include <array>

#include "interp/tools/report/nodes.h"
#include "interp/tools/report/units.h"
#include "interp/tools/report/views.h"

namespace ppl {
namespace {

constexpr std::array<std::string_view, 3> groupings{"tensor", "module", "line"};

// Like tensors: one of the model's, for each microbatch that holds it.
struct Holding {
  std::string name;
  std::string_view kind;  // A field of Memory.
  std::string use;        // Of an activation.
  std::optional<Tensor> tensor;
  int64_t count = 1;
  int64_t bytes = 0;
  std::string module;
  SourceLines::Line line;
};

class Inventory {
 public:
  Inventory(const Compiled& compiled, int rank)
      : assembly_(compiled.assembly),
        graph_(compiled.graph),
        usage_(assembly_.ranks[rank]),
        rank_(rank),
        rank_of_(ranks_of_stages(assembly_.pipeline)),
        lines_(graph_) {}

  std::vector<Holding> take() {
    add_state();
    for (const auto& [handoff, count] : usage_.occupancy.at_peak) {
      const Handoff& held = assembly_.handoffs[handoff];
      add_activation(held.node, held.output, use_of(held), count);
    }
    add_temporaries();
    add_rest("(idle)", "activations", usage_.memory.activations);
    add_rest("(workspace)", "workspace", usage_.memory.workspace);
    return std::move(holdings_);
  }

 private:
  // A weight counts for the line that first reads it.
  void add_state() {
    std::map<WeightId, NodeId> readers;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const Value& input : graph_.nodes[id].inputs) {
        if (const WeightUse* use = graph_.nodes[input.node].weight_use())
          readers.emplace(use->weight, id);
      }
    }
    const RankState own = place_state(graph_, rank_of_, assembly_.pipeline.ranks()).ranks[rank_];
    std::map<std::tuple<WeightId, Variable::Kind, DType, int64_t>, int64_t> counts;
    for (VariableId id = 0; id < std::ssize(own.addresses); ++id) {
      const Variable& variable = graph_.variable(id);
      if (own.addresses[id] != RankState::absent && variable.kind != Variable::Kind::workspace &&
          !variable.on_host)
        ++counts[{variable.owner, variable.kind, variable.dtype, variable.elements}];
    }
    for (const auto& [key, count] : counts) {
      constexpr std::array kinds{"weights", "gradients", "optimizer"};
      const auto [id, kind, dtype, elements] = key;
      const std::string& path = graph_.weights[id].path();
      const size_t dot = path.rfind('.');
      const Shape whole = graph_.weights[id].local_shape();
      holdings_.push_back(
          {.name = path,
           .kind = kinds.at(static_cast<size_t>(kind)),
           .tensor = Tensor{dtype, elements == count_elements(whole) ? whole : Shape{elements}},
           .count = count,
           .bytes = count * elements * size_of(dtype),
           .module = path.substr(0, dot == std::string::npos ? 0 : dot),
           .line = readers.contains(id) ? lines_.of(graph_.nodes[readers[id]])
                                        : SourceLines::Line{"(unused)"}});
    }
  }

  std::string use_of(const Handoff& handoff) const {
    const auto reads_back = [&](const JobType& reader) {
      return rank_of_[reader.stage] == rank_ && reader.kind != JobKind::forward;
    };
    if (handoff.writer.kind == JobKind::forward)
      return std::ranges::any_of(handoff.readers, reads_back) ? "kept" : "message";
    const bool stays =
        std::ranges::count(handoff.readers, handoff.writer.stage, &JobType::stage) > 0;
    return stays ? "awaits W" : "message";
  }

  // All jobs share the temporaries' bytes, so those that need most decide.
  void add_temporaries() {
    const std::vector<Occupancy::DuringJob>& jobs = usage_.occupancy.jobs;
    const auto fullest = std::ranges::max_element(jobs, {}, [&](const Occupancy::DuringJob& job) {
      return usage_.footprints[job.body].temporary_bytes;
    });
    const Footprint& footprint = usage_.footprints[fullest->body];
    const std::string use =
        "inside " + name_of(assembly_.pipeline.order[rank_][fullest - jobs.begin()]);
    for (const Temporary& temporary : footprint.temporaries) {
      const auto [first, last] = temporary.lifetime;
      if (first <= footprint.fullest_action && footprint.fullest_action <= last)
        add_activation(temporary.node, temporary.output, use, 1);
    }
  }

  void add_activation(NodeId id, int32_t output, std::string use, int64_t count) {
    const Node& node = graph_.nodes[id];
    const Node& maker = node.maker(output);
    std::string name = name_of(graph_, maker);
    if (output > 0 && maker.outputs.size() > 1) name += fmt::format("[{}]", output);
    if (phase_of(node) != "forward") name += fmt::format(" ({})", phase_of(node));
    const Tensor& tensor = node.outputs[output];
    holdings_.push_back({std::move(name), "activations", std::move(use), tensor, count,
                         count * aligned(tensor.bytes()), std::string(graph_.path_of(maker.origin)),
                         lines_.of(maker)});
  }

  void add_rest(const std::string& name, std::string_view kind, int64_t bytes) {
    for (const Holding& holding : holdings_) bytes -= holding.kind == kind ? holding.bytes : 0;
    if (bytes != 0) holdings_.push_back({name, kind, "", {}, 1, bytes, name, {name}});
  }

  const Assembly& assembly_;
  const Graph& graph_;
  const RankUsage& usage_;
  int rank_;
  std::vector<int> rank_of_;
  SourceLines lines_;
  std::vector<Holding> holdings_;
};

struct Total {
  const Holding* first = nullptr;
  bool several = false;  // Whether they differ in name.
  int64_t count = 0;
  int64_t activations = 0;
  int64_t bytes = 0;
};

// Largest first.
template <typename Key>
std::vector<Total> totals_by(const std::vector<Holding>& holdings, Key key) {
  std::vector<Total> totals;
  for (const auto& like : grouped(holdings, key)) {
    Total& total = totals.emplace_back(Total{like[0]});
    for (const Holding* holding : like) {
      total.several |= holding->module != like[0]->module;
      total.count += holding->count;
      total.activations += holding->kind == "activations" ? holding->bytes : 0;
      total.bytes += holding->bytes;
    }
  }
  std::ranges::stable_sort(totals, std::greater{}, &Total::bytes);
  return totals;
}

std::string place_of(const Holding& holding) { return holding.line.place; }

struct Peak {
  int rank = 0;
  Job job;
  Memory memory;
  int64_t limit = 0;
  std::string by;  // Empty for the largest of each.
  std::vector<Holding> holdings;

  bool lists(std::string_view grouping) const { return by.empty() || by == grouping; }

  Record value() const {
    Record record{
        {"rank", rank}, {"job", Text(name_of(job))}, {"peak", memory.peak()}, {"limit", limit}};
    if (lists("tensor")) record.add("tensors", list_of(holdings, tensor_record));
    const auto add_totals = [&](const char* field, const auto& key, const auto& name) {
      record.add(field, list_of(totals_by(holdings, key), [&](const Total& total) {
                   Record row = name(*total.first);
                   row.add("activations", total.activations);
                   row.add("bytes", total.bytes);
                   return row;
                 }));
    };
    if (lists("module")) {
      add_totals(
          "modules", [](const Holding& one) { return one.module; },
          [](const Holding& one) {
            return Record{{"module", Text(one.module)}};
          });
    }
    if (lists("line")) {
      add_totals("lines", place_of, [](const Holding& one) {
        return Record{{"line", Text(one.line.place)}, {"code", Text(one.line.code)}};
      });
    }
    return record;
  }

  static Record tensor_record(const Holding& one) {
    return {{"name", Text(one.name)},
            {"kind", Text(std::string(one.kind))},
            {"use", one.use.empty() ? Object() : Text(one.use)},
            {"dtype", one.tensor ? Text(std::string(name_of(one.tensor->dtype))) : Object()},
            {"shape", one.tensor ? list_of(one.tensor->shape) : Object()},
            {"count", one.count},
            {"bytes", one.bytes},
            {"module", Text(one.module)},
            {"line", Text(one.line.place)}};
  }

  std::string text(const Style& style) const {
    const int64_t over = memory.peak() - limit;
    std::string out = wrapped(
        fmt::format("Rank {} peaks at {} ({} bytes) during {}, {} {} the limit of {}. Weights take "
                    "{}, gradients {}, the optimizer {}, activations {}, and workspace {}.",
                    rank, format_bytes(memory.peak()), memory.peak(), name_of(job),
                    format_bytes(std::abs(over)), over > 0 ? "OVER" : "under", format_bytes(limit),
                    format_bytes(memory.weights), format_bytes(memory.gradients),
                    format_bytes(memory.optimizer), format_bytes(memory.activations),
                    format_bytes(memory.workspace)),
        style.width);
    if (lists("tensor")) out += "\n" + tensor_table();
    if (lists("module")) out += "\n" + module_table();
    if (lists("line")) out += "\n" + line_table(style.width);
    return out;
  }

  // Each row is a name, a size, a share and then what `cells` gives.
  template <typename Cells>
  std::string list(Row heads, const std::vector<Total>& totals, Cells cells) const {
    constexpr size_t largest = 6;
    std::vector<Row> rows;
    const auto add = [&](Row row, std::string size, std::string share) {
      row.insert(row.begin() + 1, {std::move(size), std::move(share)});
      rows.push_back(std::move(row));
    };
    const auto add_bytes = [&](Row row, int64_t bytes) {
      add(std::move(row), format_bytes(bytes),
          format_share(static_cast<double>(bytes) / static_cast<double>(memory.peak())));
    };
    add(std::move(heads), "size", "share");
    const size_t shown = by.empty() && totals.size() > largest + 1 ? largest : totals.size();
    int64_t rest = memory.peak();
    for (size_t i = 0; i < shown; rest -= totals[i++].bytes)
      add_bytes(cells(totals[i]), totals[i].bytes);
    if (shown < totals.size()) add_bytes({fmt::format("({} more)", totals.size() - shown)}, rest);
    return table(rows, "lrrrl");
  }

  // The layers' like tensors share a row.
  std::string tensor_table() const {
    const auto tensor = [](const Holding& one) { return one.tensor ? describe(*one.tensor) : ""; };
    const auto key = [&](const Holding& one) {
      return std::tuple(without_indices(one.name), one.kind, one.use, tensor(one));
    };
    return list({"tensor", "count", "each", "held as"}, totals_by(holdings, key),
                [&](const Total& total) {
                  const Holding& one = *total.first;
                  if (!one.tensor) return Row{one.name};
                  return Row{total.several ? without_indices(one.name) : one.name,
                             std::to_string(total.count), tensor(one),
                             one.use.empty() ? std::string(one.kind) : one.use};
                });
  }

  std::string module_table() const {
    const auto key = [](const Holding& one) { return without_indices(one.module); };
    return list({"module", "activations"}, totals_by(holdings, key), [&](const Total& total) {
      const std::string name = total.several ? key(*total.first) : total.first->module;
      return Row{name.empty() ? "(model)" : name, format_bytes(total.activations)};
    });
  }

  std::string line_table(int width) const {
    return list(
        {"line", "activations", "code"}, totals_by(holdings, place_of), [&](const Total& total) {
          constexpr int other_columns = 58;
          return Row{total.first->line.place, format_bytes(total.activations),
                     shortened(total.first->line.code, std::max(width - other_columns, 20))};
        });
  }
};

}  // namespace

View memory_view(const Compiled& compiled, const Argument& rank, const Argument& by) {
  const std::vector<RankUsage>& ranks = compiled.assembly.ranks;
  const int64_t index = rank.given() ? rank.integer() : compiled.assembly.fullest_rank();
  if (index < 0 || index >= std::ssize(ranks)) {
    throw Diagnostic(*rank.span, "the pipeline has no rank {}", index)
        .note(fmt::format("its ranks are 0 to {}, and each stands for all the devices there",
                          ranks.size() - 1));
  }
  if (by.given() && std::ranges::count(groupings, by.text()) == 0)
    throw by.mismatch("`tensor`, `module` or `line`");
  Peak peak{static_cast<int>(index), ranks[index].peak_job, ranks[index].memory,
            compiled.memory_bytes, by.given() ? by.text() : ""};
  peak.holdings = Inventory(compiled, peak.rank).take();
  std::ranges::stable_sort(peak.holdings, std::greater{}, &Holding::bytes);
  return View::of(std::move(peak));
}

}  // namespace ppl
