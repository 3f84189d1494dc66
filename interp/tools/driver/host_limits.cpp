#include "interp/tools/driver/host_limits.h"

#include <algorithm>

#include "interp/tools/driver/prepare.h"
#include "interp/tools/report/units.h"
#include "runtime/execute/placement.h"
#include "runtime/execute/trainer.h"

namespace ppl {

void require_process_for_each_rank(const Settings& settings, const Processes& processes) {
  const std::optional<Launcher>& launcher = processes.launcher();
  if (!launcher || launcher->processes == settings.mesh.ranks()) return;
  throw Diagnostic(settings.span_of("mesh.pp"), "the mesh has {}, but {} started {} {}",
                   counted(settings.mesh.ranks(), "rank"), launcher->name, launcher->processes,
                   launcher->processes == 1 ? "process" : "processes")
      .help("start one process for each rank, or use no launcher, and the ranks are threads");
}

// The host holds whole batches. A GPU, unlike the host, refuses an arena that it can't hold.
int64_t require_machine(const Prepared& prepared, const Processes& processes) {
  const Plan& plan = prepared.compiled.assembly.plan;
  if (!processes.launcher() && plan.mesh.ranks() > Settings::max_ranks) {
    throw Diagnostic(prepared.settings.span_of("mesh.dp", "mesh.tp"),
                     "the mesh has {} ranks, and one process runs at most {}", plan.mesh.ranks(),
                     Settings::max_ranks)
        .help("start a process for each rank, with mpirun, srun or torchrun");
  }
  double bytes = Trainer::batches *
                 static_cast<double>(Batch::bytes(plan.batch, own_replica(plan, processes)));
  int64_t available = host_machine().memory_bytes;
  const bool on_cpu = prepared.machine.device() == DeviceKind::cpu;
  for (const int rank : own_ranks(plan, processes)) {
    const RankPlan& program = plan.program_of(rank);
    bytes += static_cast<double>(program.host_arena_bytes + (on_cpu ? program.arena_bytes : 0));
  }
  if (processes.launcher()) {
    available = on_cpu ? prepared.machine.memory_of_each(processes.count())
                       : available / prepared.machine.per_node.value_or(processes.count());
  }
  if (bytes <= static_cast<double>(available)) return available - static_cast<int64_t>(bytes);
  throw Diagnostic(prepared.settings.span_of("cluster.memory", "train.global_batch"),
                   "the run doesn't fit in this machine's memory: its ranks and its batch need {}, "
                   "and there is {}",
                   format_bytes(bytes), format_bytes(available));
}

// On a CPU the ranks' arenas are in that memory, and the plan says what the run takes, so a save
// holds little.
int64_t backlog_bytes(int64_t spare, const Machine& machine) {
  return machine.device() == DeviceKind::cpu ? std::min(spare / 2, int64_t{64} << 20) : spare / 2;
}

}  // namespace ppl
