#include "interp/tools/driver/cluster.h"

#include <algorithm>

#include "interp/tools/report/host_bytes.h"
#include "runtime/plan/nccl_budget.h"

namespace ppl {
namespace {

constexpr int usual_per_node = 8;

void look_up_gpu(const Evaluator& evaluator, const Span& span, Machine& machine) {
  const auto& known = evaluator.globals.at("known_gpus").as<Record>()->fields;
  const auto found = std::ranges::find_if(known, [&](const auto& field) {
    return machine.name.find(field.first) != std::string::npos;
  });
  const DeviceSheet sheet =
      read_device_sheet({(found == known.end() ? known.back() : *found).second, &span});
  machine.speeds = sheet.speeds;
  if (found != known.end()) return;
  machine.name += fmt::format(", timed as an {}", sheet.name);
  machine.speeds->error = 1;
}

void check_nodes(const Settings& settings, int per_node) {
  const Mesh& mesh = settings.mesh;
  if (mesh.ranks() <= per_node || per_node % mesh.tp == 0) return;
  throw Diagnostic(settings.span_of("mesh.tp"), "a `tp` group of {} would cross nodes of {} ranks",
                   mesh.tp, per_node)
      .note("its collectives are in every layer, and need the links within a node")
      .help(
          "choose a `tp` that divides `cluster.per_node`, and give the other ranks to `pp` or "
          "`dp`");
}

}  // namespace

int64_t memory_of_each(const Settings& settings, const Machine& own, const Mesh& mesh) {
  if (settings.memory_bytes) return *settings.memory_bytes;
  if (settings.device) return settings.device->usable_bytes(mesh);
  const int64_t bytes = own.memory_of_each(mesh.ranks());
  // Ranks that share GPUs need no NCCL.
  if (own.gpus > 0) return bytes - (mesh.ranks() <= own.gpus ? nccl_budget::nccl_bytes(mesh) : 0);
  // Batches that alone pass the memory are refused by name, when the run starts.
  const int64_t tokens = settings.global_batch.value_or(0) / mesh.dp * settings.seq_len.value_or(0);
  return tokens < bytes / host_bytes({}) ? bytes - host_bytes({.seq_len = tokens}) : bytes;
}

int64_t host_memory_of_each(const Settings& settings, const Machine& own) {
  if (settings.host_memory_bytes) return *settings.host_memory_bytes;
  if (settings.device) return settings.device->host_memory_bytes;
  return own.host_memory_bytes /
         std::min(settings.mesh.ranks(), own.per_node.value_or(Settings::max_ranks));
}

Machine choose_cluster(const Evaluator& evaluator, const Settings& settings, const Machine& own) {
  Machine machine = own;
  if (const std::optional<DeviceSheet>& sheet = settings.device) {
    const int ranks = settings.mesh.ranks();
    machine = {sheet->name, ranks, ranks, 0, usual_per_node, sheet->speeds};
  }
  if (settings.per_node) machine.per_node = settings.per_node;
  if (machine.per_node) check_nodes(settings, *machine.per_node);
  if (!machine.speeds && machine.device() == DeviceKind::cpu) machine.speeds = measure_speeds();
  if (!machine.speeds) look_up_gpu(evaluator, settings.span_of("model"), machine);
  return machine;
}

}  // namespace ppl
