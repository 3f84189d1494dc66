#include "runtime/processes/shared_machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iomanip>
#include <limits>
#include <map>
#include <sstream>

#include "runtime/devices/cuda/gpus.h"
#include "runtime/execute/placement.h"
#include "support/error.h"

namespace ppl {
namespace {

// What one process has.
struct Resources {
  std::string host;
  std::string processor;  // Its GPU, or the cores that it may use. Others may have the same.
  std::string nccl_host;  // NCCL takes processes for separate nodes if theirs differ.
  Machine machine;
};

// Calls `visit` on each field, for both writing and reading.
template <typename Visit>
void for_each_field(Resources& resources, Visit visit) {
  auto& [name, gpus, cores, memory, per_node, speeds, unusable_gpus, host_memory] =
      resources.machine;
  for (std::string* text : {&resources.host, &resources.processor, &resources.nccl_host, &name}) {
    visit(std::quoted(*text));
  }
  // Zeros stand for what is absent.
  Speeds numbers = speeds.value_or(Speeds{});
  for (double* number : numbers.numbers()) visit(*number);
  if (numbers.bytes_per_s > 0) speeds = numbers;
  int ranks_on_a_node = per_node.value_or(0);
  visit(ranks_on_a_node);
  if (ranks_on_a_node > 0) per_node = ranks_on_a_node;
  visit(gpus);
  visit(cores);
  visit(memory);
  visit(host_memory);
}

std::string encode(Resources resources) {
  std::ostringstream out;
  out.precision(std::numeric_limits<double>::max_digits10);
  for_each_field(resources, [&](const auto& field) { out << field << ' '; });
  return out.str();
}

Resources decode(const std::string& message) {
  Resources resources;
  std::istringstream in(message);
  for_each_field(resources, [&](auto&& field) { in >> field; });
  if (!in) throw RunError("the ranks run different versions of ppl");
  return resources;
}

std::string allowed_cores() {
  std::string cores;
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed)) cores += fmt::format("{},", core);
    }
  }
  return cores;
}

Resources find_resources(const Launcher& launcher, const Machine& own) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const char* nccl_host = std::getenv("NCCL_HOSTID");
  return {host.data(), own.gpus > 0 ? find_gpus().ids[gpu_of(launcher)] : allowed_cores(),
          nccl_host ? nccl_host : "", own};
}

void check_resources(const std::vector<Resources>& all, const Processes& processes) {
  const bool on_gpus = all[0].machine.gpus > 0;
  std::map<std::array<std::string, 3>, size_t> taken;
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const Resources& resources = all[rank];
    if ((resources.machine.gpus > 0) != on_gpus) {
      const size_t without = on_gpus ? rank : 0;
      throw RunError("rank {} has a GPU, but rank {} on {} has none; `--device cuda` says why",
                     rank - without, without, all[without].host);
    }
    const auto [first, is_free] =
        taken.insert({{resources.host, resources.processor, resources.nccl_host}, rank});
    if (on_gpus && !is_free) {
      throw RunError(
          "ranks {} and {} would share a GPU on {}, which NCCL refuses; start at most one process "
          "for each GPU, or use no launcher, and ranks can share",
          first->second, rank, resources.host);
    }
  }
  if (!on_gpus && !processes.mpi() && all.size() > 1) {
    throw RunError(
        "processes on CPUs talk through MPI, but {}; with no launcher, the ranks are "
        "threads and need no MPI",
        processes.why_no_mpi());
  }
}

Machine merge(const std::vector<Resources>& all) {
  std::map<std::string, int> on_host;
  std::map<std::pair<std::string, std::string>, int> on_processor;
  for (const Resources& resources : all) {
    ++on_host[resources.host];
    ++on_processor[{resources.host, resources.processor}];
  }

  const auto ranks = static_cast<int>(all.size());
  Machine machine = all[0].machine;
  const bool on_gpus = machine.gpus > 0;
  int cores = std::numeric_limits<int>::max();
  int64_t bytes = std::numeric_limits<int64_t>::max();
  for (const Resources& resources : all) {
    const int sharers = on_processor[{resources.host, resources.processor}];
    machine.host_memory_bytes =
        std::min(machine.host_memory_bytes, resources.machine.host_memory_bytes);
    cores = std::min(cores, resources.machine.cores * ranks / sharers);
    bytes = std::min(
        bytes, resources.machine.memory_of_each(1) / (on_gpus ? sharers : on_host[resources.host]));
  }
  if (on_host.size() > 1) machine.per_node = on_host[all[0].host];
  if (on_gpus) {
    machine.cores = machine.gpus = static_cast<int>(on_processor.size());
    machine.memory_bytes = bytes * machine.gpus * ((ranks + machine.gpus - 1) / machine.gpus);
  } else {
    machine.name = fmt::format("{} processes, the first with {}", ranks, machine.name);
    machine.cores = cores;
    machine.speeds = measure_speeds();
    machine.memory_bytes = bytes * ranks;
  }
  return machine;
}

}  // namespace

Machine share_machine(Processes& processes, const Machine& own) {
  if (!processes.launcher()) return own;
  constexpr std::string_view what = "a description of the machine";
  const std::vector messages =
      processes.gather(what, encode(find_resources(*processes.launcher(), own)));
  std::string shared;
  std::string refusal;
  if (processes.rank() == 0) {
    try {
      std::vector<Resources> all(messages.size());
      std::ranges::transform(messages, all.begin(), decode);
      check_resources(all, processes);
      shared = encode({.machine = merge(all)});
    } catch (const RunError& error) {
      refusal = error.what();
    }
  }
  refusal = processes.broadcast(what, refusal);
  if (!refusal.empty()) throw RunError("{}", refusal);
  return decode(processes.broadcast(what, shared)).machine;
}

}  // namespace ppl
