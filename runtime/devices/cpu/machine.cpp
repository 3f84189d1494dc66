#include "runtime/plan/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "kernels/cpu/cpu.h"

namespace ppl {
namespace {

// For the binary, its libraries, their generated code and the host's copy of the batch.
constexpr int64_t reserved_bytes = int64_t{256} << 20;

int usable_cores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : std::thread::hardware_concurrency();
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t usable_memory_bytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* file :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(file) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes - std::min(reserved_bytes, bytes / 2);
}

}  // namespace

Machine host_machine() {
  const int cores = usable_cores();
  const int64_t bytes = usable_memory_bytes();
  return {.name = std::to_string(cores) + (cores == 1 ? " core, " : " cores, ") +
                  cpu::name_instructions(),
          .cores = cores,
          .memory_bytes = bytes,
          .host_memory_bytes = bytes};
}

}  // namespace ppl
