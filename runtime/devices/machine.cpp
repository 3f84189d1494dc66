#include "runtime/plan/machine.h"

#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/workspace.h"
#include "runtime/devices/cuda/gpus.h"
#include "support/error.h"

namespace ppl {
namespace {

Machine describe(const Gpus& gpus) {
  if (gpus.count == 0) throw RunError("there is no GPU to use: {}", gpus.missing);
  return {.name = gpus.name,
          .gpus = gpus.count,
          .cores = gpus.count,
          .memory_bytes = gpus.count * gpus.memory_bytes};
}

}  // namespace

int64_t Machine::memory_of_each(int ranks) const {
  const int parts = std::max(gpus, 1);
  return memory_bytes / parts / ((ranks + parts - 1) / parts);
}

int64_t Machine::workspace_bytes(const Kernel& kernel, int threads) const {
  return device() == DeviceKind::cuda ? cuda::workspace_bytes(kernel)
                                      : cpu::workspace_bytes(kernel, threads);
}

Machine find_machine(std::optional<DeviceKind> device) {
  if (device == DeviceKind::cpu) return host_machine();
  const Gpus gpus = find_gpus();
  if (gpus.count > 0 || device) return describe(gpus);
  Machine host = host_machine();
  // Whoever has a GPU expects it to be used.
  if (access("/dev/nvidiactl", F_OK) == 0) host.name += "; no GPU, since " + gpus.missing;
  return host;
}

Machine test_machine(DeviceKind device) {
  constexpr Speeds::Flops flops{125e9, 100e9, 100e9};
  constexpr Link link{12e9, 30e-6};
  Machine machine{.name = "the test machine",
                  .cores = 2,
                  .memory_bytes = int64_t{16} << 30,
                  .speeds = Speeds{flops, flops, 12e9, 12e9, 2e-6, link, link}};
  if (device == DeviceKind::cuda) {
    const Machine real = find_machine(device);
    machine.gpus = real.gpus;
    machine.memory_bytes = real.memory_bytes;
  }
  return machine;
}

}  // namespace ppl
