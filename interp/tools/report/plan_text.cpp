#include "interp/tools/report/plan_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "interp/compiler/graph/op.h"
#include "interp/tools/report/host_bytes.h"
#include "interp/tools/report/layer_range.h"
#include "interp/tools/report/pretrained_positions.h"
#include "interp/tools/report/table.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

std::vector<std::string> job_names(const std::vector<Job>& jobs) {
  std::vector<std::string> names(jobs.size());
  std::ranges::transform(jobs, names.begin(), [](const Job& job) { return name_of(job); });
  return names;
}

std::string describe_model(const Compiled& compiled, const Settings& settings) {
  const std::string active = format_count(static_cast<double>(compiled.active_parameters));
  return fmt::format("{}: {} parameters{}, {}, {}", settings.model.as<Instance>()->type_name(),
                     format_count(static_cast<double>(compiled.parameters)),
                     compiled.graph.routes > 0 ? fmt::format(" ({} active)", active) : "",
                     counted(compiled.graph.layers, "layer"), name_of(settings.precision));
}

std::string describe_batch(const Plan& plan) {
  return fmt::format("{} of {} x {} tokens{}", counted(plan.batch.microbatches, "microbatch"),
                     plan.batch.micro_batch, plan.batch.seq_len,
                     plan.mesh.dp > 1 ? " on each replica" : "");
}

std::string describe_pipeline(const Pipeline& pipeline, const Settings& settings) {
  const std::string_view written = settings.span_of("pipeline.schedule").text();
  std::string text = fmt::format("{} of {}, {}", counted(pipeline.ranks(), "rank"),
                                 counted(pipeline.chunks, "chunk"),
                                 written.empty()       ? "vpp"
                                 : written.size() > 40 ? "its own schedule"
                                                       : one_line(written));
  if (settings.searches || !settings.splits()) return text;
  const int64_t split = count_split_jobs(pipeline);
  const int64_t all = int64_t{pipeline.stages()} * pipeline.microbatches;
  if (split == all) return text + ", split backward";
  if (split == 0) return text + ", no backward split, as it would gain too little or not fit";
  return fmt::format("{}, split backward in the {} of {} jobs where it gains and fits", text, split,
                     all);
}

std::string describe_mesh(const Mesh& mesh) {
  return fmt::format("{}: dp {}{}{} x tp {}{} x pp {}{}", counted(mesh.ranks(), "rank"), mesh.dp,
                     mesh.cp > 1 ? fmt::format(" x cp {}", mesh.cp) : "",
                     mesh.zero > 0 ? fmt::format(" (zero {})", mesh.zero) : "", mesh.tp,
                     mesh.sequence_parallel ? " (sequence parallel)" : "", mesh.pp,
                     mesh.ep > 1 ? fmt::format(", with ep {}", mesh.ep) : "");
}

std::string describe_experts(const Compiled& compiled) {
  const Route route = std::ranges::max(list_routes(compiled.graph), {}, &Route::most_rounds);
  const int64_t pairs = compiled.assembly.count_pairs();
  return fmt::format("{} of {} on a rank, with room for {} rows where balance brings {}; {}",
                     route.own_experts(), route.experts, route.room, route.rows,
                     pairs > 0 ? fmt::format("{} of jobs hide all-to-alls", counted(pairs, "pair"))
                               : "no jobs are paired");
}

std::string describe_worst_step(const Compiled& compiled) {
  const Route route = std::ranges::max(list_routes(compiled.graph), {}, &Route::most_rounds);
  return fmt::format("that is if the experts are balanced; at worst {}, with {} in a layer",
                     format_seconds(compiled.worst_step_seconds),
                     counted(route.most_rounds, "round"));
}

std::string describe_memory(const Compiled& compiled) {
  const int64_t peak = compiled.assembly.peak_bytes();
  return fmt::format("up to {} on a rank, of {}{}", format_bytes(peak),
                     format_bytes(compiled.memory_bytes),
                     peak > compiled.memory_bytes ? ": DOES NOT FIT" : "");
}

std::string describe_offloading(const Compiled& compiled) {
  return fmt::format(
      "up to {} on a rank's host, of {}{}; copies take {:.0f}% of the link each way",
      format_bytes(compiled.assembly.host_bytes()), format_bytes(compiled.host_memory_bytes),
      compiled.fits_on_host() ? "" : ": DOES NOT FIT", 100 * compiled.host_link_load());
}

std::string describe_host(const BatchShape& batch) {
  const int64_t bytes = host_bytes(batch);
  if (batch.replicas == 1) return format_bytes(bytes) + " in each process, for the batches";
  return fmt::format("{} in each process, for the batches; {} if one process runs all ranks",
                     format_bytes(bytes), format_bytes(bytes * batch.replicas));
}

// "ends inside layer 2, before model.layers.2.post_attention_layernorm:rms_norm"
std::string describe_middle(const Graph& graph, int layer) {
  const auto next = std::ranges::find_if(graph.nodes, [&](const Node& node) {
    return node.origin.sublayer > Origin::first_sublayer(layer) && !node.name.empty() &&
           node.job == JobKind::forward && !node.op->transparent;
  });
  return fmt::format("ends inside layer {}{}", layer,
                     next == graph.nodes.end() ? "" : ", before " + next->name);
}

std::string stage_table(const Compiled& compiled) {
  const std::vector<int> rank_of = ranks_of_stages(compiled.assembly.pipeline);
  std::vector<Row> rows{{"stage", "rank", "layers", "F", "I", "W"}};
  const std::vector<LayerRange> ranges = layer_ranges(compiled);
  for (size_t stage = 0; stage < rank_of.size(); ++stage) {
    const StageCost& cost = compiled.costs.stages[stage];
    rows.push_back({std::to_string(stage), std::to_string(rank_of[stage]), ranges[stage].text(),
                    format_seconds(cost.forward_seconds), format_seconds(cost.input_seconds),
                    format_seconds(cost.weight_seconds)});
    if (ranges[stage].count > 0 && ranges[stage].ends_inside_a_layer())
      rows.back().push_back(describe_middle(compiled.graph, ranges[stage].layers().back()));
  }
  return table(rows, "lllrrrl");
}

std::string memory_table(const Compiled& compiled) {
  std::vector<Row> rows{
      {"rank", "weights", "gradients", "optimizer", "activations", "workspace", "peak", "during"}};
  const bool offloads = compiled.assembly.host_bytes() > 0;
  if (offloads) rows[0].emplace_back("on the host");
  for (const RankUsage& rank : compiled.assembly.ranks) {
    const Memory& memory = rank.memory;
    Row& row = rows.emplace_back(Row{std::to_string(rows.size() - 1)});
    for (const int64_t bytes : {memory.weights, memory.gradients, memory.optimizer,
                                memory.activations, memory.workspace, memory.peak()}) {
      row.push_back(format_bytes(bytes));
    }
    row.push_back(name_of(rank.peak_job));
    if (offloads) row.push_back(format_bytes(memory.host));
    if (memory.peak() > compiled.memory_bytes)
      row.push_back("over by " + format_bytes(memory.peak() - compiled.memory_bytes));
  }
  return table(rows, "lr");
}

std::string recompute_table(const std::vector<RuleEffect>& effects) {
  std::vector<Row> rows{{"recompute, for each microbatch", "memory", "time"}};
  for (const RuleEffect& effect : effects) {
    rows.push_back({effect.rule, format_change(effect.held_bytes), format_change(effect.seconds)});
    for (const auto& like : grouped(effect.kept, without_indices)) {
      rows.push_back({like.size() == 1
                          ? "  " + *like[0]
                          : fmt::format("  {} ({})", without_indices(*like[0]), like.size())});
    }
  }
  return table(rows, "lr");
}

// Like ones are counted together, in the order in which each first comes.
std::string collective_table(const Compiled& compiled) {
  std::vector<Row> rows{{"collectives, for each microbatch", "over", "job", "size", "count"}};
  std::map<Row, std::pair<size_t, int>> seen;
  for (const JobCollective& call : compiled.collectives) {
    const Row row{one_line(without_indices(call.name)),
                  std::string(compiled.assembly.plan.mesh.name_of(call.collective.over)),
                  static_cast<char>(call.job.kind) + std::string(call.replay ? " (replay)" : ""),
                  format_bytes(call.bytes)};
    auto& [index, count] = seen.try_emplace(row, rows.size(), 0).first->second;
    if (count == 0) rows.emplace_back(row).emplace_back();
    rows[index].back() = std::to_string(++count);
  }
  return table(rows, "lllr");
}

// Long lists would push the summary off the screen.
std::string job_lists(const Order& order) {
  constexpr size_t width = 100;
  constexpr int64_t most_jobs = 512;
  int64_t jobs = 0;
  for (const std::vector<Job>& own : order) jobs += std::ssize(own);
  if (jobs > most_jobs)
    return fmt::format("{} jobs: `ppl plan --csv` lists them, and `--timeline` draws them\n", jobs);
  std::string out;
  for (size_t rank = 0; rank < order.size(); ++rank) {
    std::string line = fmt::format("rank {:<3}", rank);
    const std::string indent(line.size(), ' ');
    for (const std::string& name : job_names(order[rank])) {
      if (line.size() + name.size() >= width) out += std::exchange(line, indent) + "\n";
      line += " " + name;
    }
    out += line + "\n";
  }
  return out;
}

std::string describe_machine(const Machine& machine, const Plan& plan) {
  if (machine.device() == DeviceKind::cpu) {
    return fmt::format("{}; {} a rank", machine.name, counted(plan.threads, "thread"));
  }
  const int64_t ranks = plan.mesh.ranks();
  const int64_t idle = machine.gpus - ranks;
  const std::string gpus = fmt::format("{} x {}", machine.gpus, machine.name);
  if (idle < 0) return fmt::format("{}, shared by {} ranks", gpus, ranks);
  return idle == 0 ? gpus : fmt::format("{}; {} {} idle", gpus, idle, idle == 1 ? "is" : "are");
}

}  // namespace

std::string advice_on_precision(const Settings& settings, const Machine& machine) {
  if (machine.device() == DeviceKind::cpu || !settings.span_of("train.precision").text().empty())
    return "";
  const Speeds& speeds = machine.speeds.value();
  const double factor = speeds.bf16.products / speeds.fp32.products;
  if (factor < 1.5) return "";
  return fmt::format(
      "this is fp32, the default: `train {{ precision = bf16 }}` multiplies {:.0f} times as fast",
      factor);
}

std::vector<std::string> plan_caption(const Compiled& compiled, const Settings& settings,
                                      const Machine& machine) {
  const Plan& plan = compiled.assembly.plan;
  return {fmt::format("{}; {}", describe_model(compiled, settings), describe_batch(plan)),
          fmt::format("{}; {}", describe_mesh(plan.mesh), describe_machine(machine, plan))};
}

std::string plan_summary(const Compiled& compiled, const Settings& settings,
                         const Machine& machine) {
  const Plan& plan = compiled.assembly.plan;
  std::vector<Row> rows{{"model", describe_model(compiled, settings)},
                        {"batch", describe_batch(plan)}};
  if (const auto positions = pretrained_positions(settings);
      positions && plan.batch.seq_len > *positions) {
    rows.push_back({"", fmt::format("`seq_len` is past the {} positions that the model was "
                                    "pretrained for (`max_position_embeddings`)",
                                    *positions)});
  }
  if (plan.mesh.peers().size > 1) rows.push_back({"mesh", describe_mesh(plan.mesh)});
  for (const auto& [ways, paths] : compiled.narrowed) {
    rows.push_back(
        {"",
         fmt::format("to keep heads whole, {}{} {}", one_line(paths[0]),
                     paths.size() == 1 ? " is" : fmt::format(" and {} more are", paths.size() - 1),
                     ways == 1 ? "not split" : fmt::format("split {} ways", ways))});
  }
  rows.push_back({"pipeline", describe_pipeline(compiled.assembly.pipeline, settings)});
  if (const std::optional<double> bound = compiled.assembly.lower_bound_seconds) {
    rows.back()[1] += fmt::format(", within {:.1f}% of a lower bound",
                                  100 * (compiled.assembly.timeline.makespan / *bound - 1));
  }
  if (compiled.fitted) {
    rows.push_back({"recompute",
                    compiled.recompute.empty()
                        ? "fit, which recomputes nothing"
                        : "fit, which writes " + counted(std::ssize(compiled.recompute), "rule")});
  } else if (!compiled.recompute.empty()) {
    std::vector<std::string> rules;
    for (const RuleEffect& effect : compiled.recompute) rules.push_back(one_line(effect.rule));
    rows.push_back({"recompute", fmt::format("{}", fmt::join(rules, "; "))});
  }
  if (plan.mesh.ep > 1) rows.push_back({"experts", describe_experts(compiled)});
  rows.push_back(
      {"step", fmt::format("about {} (±{:.0f}%), with a bubble of {:.1f}% ({})",
                           format_seconds(compiled.step.seconds), 100 * compiled.step.error,
                           100 * compiled.step.bubble, describe_machine(machine, plan))});
  if (plan.mesh.ep > 1) rows.push_back({"", describe_worst_step(compiled)});
  rows.push_back(
      {"speed", fmt::format("{} tokens/s, at an MFU of {:.1f}%, with {} of communication exposed",
                            format_count(compiled.tokens_per_s()), 100 * compiled.mfu,
                            format_seconds(compiled.step.exposed_seconds))});
  if (std::string advice = advice_on_precision(settings, machine); !advice.empty())
    rows.push_back({"", std::move(advice)});
  rows.push_back({"memory", describe_memory(compiled)});
  if (compiled.assembly.peak_bytes() > compiled.memory_bytes && !settings.describes_cluster())
    rows.push_back({"", std::string(advice_on_machine)});
  if (compiled.assembly.host_bytes() > 0)
    rows.push_back({"offload", describe_offloading(compiled)});
  if (host_bytes(plan.batch) * plan.batch.replicas >= (16 << 20))
    rows.push_back({"host", describe_host(plan.batch)});
  return table(rows, "l");
}

std::string plan_details(const Compiled& compiled) {
  std::string out = stage_table(compiled) + "\n" + memory_table(compiled) + "\n";
  if (!compiled.recompute.empty()) out += recompute_table(compiled.recompute) + "\n";
  if (compiled.fitted)
    out +=
        "# What `fit` chose\n" +
        fmt::format("pipeline {{ layers = [{}] }}\n", fmt::join(layers_per_stage(compiled), ", ")) +
        recompute_block(compiled) + "\n";
  if (!compiled.collectives.empty()) out += collective_table(compiled) + "\n";
  return out + job_lists(compiled.assembly.pipeline.order);
}

std::string recompute_block(const Compiled& compiled) {
  if (compiled.recompute.empty()) return "recompute {}\n";
  std::string out = "recompute {\n";
  for (const RuleEffect& effect : compiled.recompute) out += "  " + effect.rule + "\n";
  return out + "}\n";
}

std::string plan_csv(const Compiled& compiled) {
  std::string out;
  for (const std::vector<Job>& jobs : compiled.assembly.pipeline.order) {
    out += fmt::format("{}\n", fmt::join(job_names(jobs), ","));
  }
  return out;
}

}  // namespace ppl
