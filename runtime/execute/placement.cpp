#include "runtime/execute/placement.h"

#include <numeric>
#include <thread>

#include "kernels/notices.h"
#include "runtime/devices/cpu/device.h"
#include "runtime/devices/cuda/gpus.h"
#include "runtime/links/local_transport.h"
#include "runtime/links/mpi/links.h"
#include "runtime/links/topology.h"
#include "support/barrier.h"
#include "support/error.h"

namespace ppl {
namespace {

// Rank 0's. If it can't make one, every process throws.
std::string share_nccl_id(Processes& processes) {
  std::string id;
  std::string failure;
  if (processes.rank() == 0) {
    try {
      for (const std::byte byte : make_nccl_id()) id += static_cast<char>(byte);
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
  }
  failure = processes.broadcast("NCCL's id", failure);
  if (!failure.empty()) throw RunError("{}", failure);
  return processes.broadcast("NCCL's id", id);
}

// Each communicator between nodes has a thread of NCCL's, which polls while a transfer is posted.
void warn_of_few_cores(const Topology& topology, int per_node) {
  const int threads = 1 + most_network_links(topology, per_node);
  const int share_of_node = static_cast<int>(std::thread::hardware_concurrency()) / per_node;
  const int cores = std::min(host_machine().cores, std::max(share_of_node, 1));
  if (cores >= threads) return;
  give_notice(fmt::format(
      "warning: messages between nodes may be slow, since a rank has {} busy threads and the cores "
      "for {}; give each more, as with Slurm's `--cpus-per-task={}`\n",
      threads, cores, threads));
}

}  // namespace

int gpu_of(const Launcher& launcher) { return launcher.local_rank % find_gpus().count; }

std::vector<int> own_ranks(const Plan& plan, const Processes& processes) {
  std::vector<int> ranks(processes.launcher() ? 1 : plan.mesh.ranks());
  std::iota(ranks.begin(), ranks.end(), processes.rank());
  return ranks;
}

std::optional<int64_t> own_replica(const Plan& plan, const Processes& processes) {
  if (!processes.launcher()) return std::nullopt;
  return plan.mesh.data_axis().coordinate(processes.rank());
}

std::unique_ptr<Device> make_device(const Plan& plan, int rank, const Machine& machine,
                                    const Processes& processes) {
  if (machine.device() == DeviceKind::cpu) return make_cpu_device(plan.threads);
  return make_cuda_device(processes.launcher() ? gpu_of(*processes.launcher())
                                               : rank % machine.gpus);
}

std::vector<std::unique_ptr<Transport>> connect(const Topology& topology,
                                                std::span<const std::unique_ptr<Device>> devices,
                                                const Machine& machine, Processes& processes,
                                                RankThreads& threads) {
  const bool nccl_can_link = topology.ranks > 1 && topology.ranks <= machine.gpus;
  Watchdog& watchdog = processes.watchdog();
  if (processes.count() == 1 && !nccl_can_link) {
    if (topology.ranks > 1 && machine.gpus > 1) {
      watchdog.wait_for(processes.name(), "the GPUs to reach each other",
                        [&] { enable_peer_access(machine.gpus); });
    }
    return connect_locally(devices, topology);
  }

  std::vector<std::unique_ptr<Transport>> transports(devices.size());
  if (machine.device() == DeviceKind::cpu) {
    transports[0] = connect_mpi(*processes.mpi(), *devices[0], processes.rank(), topology);
    return transports;
  }

  if (processes.rank() == 0 && machine.per_node) warn_of_few_cores(topology, *machine.per_node);
  const std::string id = share_nccl_id(processes);
  Barrier barrier(devices.size());
  const auto join = [&](size_t i) {
    const int rank = processes.rank() + static_cast<int>(i);
    try {
      transports[i] =
          connect_nccl(*devices[i], std::as_bytes(std::span(id)), rank, topology, barrier);
    } catch (const std::exception& error) {
      watchdog.fail(fmt::format("rank {} can't connect: {}", rank, error.what()));
    }
  };
  watchdog.wait_for(processes.name(), "NCCL to connect the ranks", [&] { threads.run(join); });
  return transports;
}

}  // namespace ppl
