#include "runtime/processes/launcher.h"

#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "support/error.h"

namespace ppl {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

std::string text_of(const char* variable) {
  const char* text = std::getenv(variable);
  return text ? text : "";
}

int number_of(const char* variable) {
  const std::string text = text_of(variable);
  int number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 0) {
    throw RunError("the launcher's variable {} is \"{}\", and must be a whole number", variable,
                   text);
  }
  return number;
}

// Nothing, unless all three variables are set.
std::optional<Launcher> read(const char* name, const char* rank, const char* processes,
                             const char* local_rank) {
  if (!is_set(rank) || !is_set(processes) || !is_set(local_rank)) return std::nullopt;
  Launcher launcher{name, number_of(rank), number_of(processes), number_of(local_rank)};
  if (launcher.rank >= launcher.processes) {
    throw RunError("the launcher's variable {} is {}, and must be below {}, which is {}", rank,
                   launcher.rank, processes, launcher.processes);
  }
  return launcher;
}

std::optional<Launcher> torchrun() {
  auto launcher = read("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK");
  if (!launcher) return std::nullopt;
  launcher->one_node = text_of("LOCAL_WORLD_SIZE") == text_of("WORLD_SIZE");
  launcher->job = fmt::format("{} {} {}", text_of("TORCHELASTIC_RUN_ID"), text_of("MASTER_PORT"),
                              text_of("SLURM_JOB_ID"));
  return launcher;
}

std::optional<Launcher> open_mpi() {
  auto launcher =
      read("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK");
  if (!launcher) return std::nullopt;
  launcher->one_node = text_of("OMPI_COMM_WORLD_LOCAL_SIZE") == text_of("OMPI_COMM_WORLD_SIZE");
  launcher->offers_mpi = true;
  launcher->job = text_of("PMIX_NAMESPACE");
  return launcher;
}

std::optional<Launcher> mpich() {
  auto launcher = read("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID");
  if (!launcher) return std::nullopt;
  launcher->one_node = text_of("MPI_LOCALNRANKS") == text_of("PMI_SIZE");
  launcher->offers_mpi = true;
  launcher->job = text_of("SLURM_JOB_ID");
  return launcher;
}

// `srun --pty bash` gives its terminal to task 0, and what is typed there starts on no other task.
// A step that is started from that shell inherits the terminal's variable, but its programs stay in
// their task's process group, while the shell gives each command a group of its own.
bool is_typed_at_a_shell(const Launcher& srun) {
  if (srun.rank != 0 || !is_set("SLURM_PTY_PORT")) return false;
  return !is_set("SLURM_TASK_PID") || getpgid(number_of("SLURM_TASK_PID")) != getpgrp();
}

// A batch script has a task's variables too, but is no step. A step of one task is how Slurm runs
// any single program, a shell included.
std::optional<Launcher> srun() {
  if (!is_set("SLURM_STEP_NODELIST")) return std::nullopt;
  const char* tasks = is_set("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS";
  auto launcher = read("srun", "SLURM_PROCID", tasks, "SLURM_LOCALID");
  if (!launcher || launcher->processes == 1 || is_typed_at_a_shell(*launcher)) return std::nullopt;
  // Several nodes are written "a,b" or "n[1-2]".
  launcher->one_node = text_of("SLURM_STEP_NODELIST").find_first_of(",[") == std::string::npos;
  launcher->offers_mpi = is_set("PMIX_RANK");
  launcher->job = fmt::format("{} {}", text_of("SLURM_JOB_ID"), text_of("SLURM_STEP_ID"));
  return launcher;
}

// A script often copies a launcher's numbers into torchrun's variables. The real torchrun numbers
// the nodes by itself, so that its numbers may match on some of them and not on others.
bool only_repeats(const Launcher& inner, const Launcher& outer) {
  return !is_set("TORCHELASTIC_RUN_ID") && inner.rank == outer.rank &&
         inner.processes == outer.processes;
}

}  // namespace

// Launchers nest, and the innermost counts, unless it only repeats one that offers MPI.
std::optional<Launcher> find_launcher() {
  std::optional<Launcher> found;
  for (const auto candidate : {torchrun, open_mpi, mpich, srun}) {
    std::optional<Launcher> outer = candidate();
    if (found && outer && outer->offers_mpi && !found->offers_mpi && only_repeats(*found, *outer)) {
      outer->job = found->job;  // The ranks whose numbers don't match go by this one.
      found = outer;
    }
    if (!found) found = outer;
  }
  return found;
}

}  // namespace ppl
