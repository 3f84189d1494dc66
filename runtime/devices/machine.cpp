#include "runtime/plan/machine.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/workspace.h"
#include "runtime/devices/cuda/gpus.h"
#include "runtime/devices/hardware.h"
#include "support/error.h"

namespace ppl {
namespace {

Machine describe(const Gpus& gpus) {
  if (gpus.count == 0) throw RunError("there is no GPU to use: {}", gpus.missing);
  return {.name = gpus.name,
          .gpus = gpus.count,
          .cores = gpus.count,
          .memory_bytes = gpus.count * gpus.memory_bytes,
          .host_memory_bytes = host_machine().memory_bytes};
}

// Either value is the usual way to ask any program to leave the GPUs alone.
bool are_gpus_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible && (std::string_view(visible).empty() || std::string_view(visible) == "-1");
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
  if (are_gpus_hidden() || !(gpus.unusable || has_nvidia_gpu())) return host;
  host.name += "; no GPU, since " + gpus.missing;
  host.unusable_gpus = gpus.missing;
  return host;
}

Machine test_machine(DeviceKind device) {
  constexpr Speeds::Flops flops{125e9, 100e9, 100e9};
  constexpr Link link{12e9, 30e-6};
  Machine machine{.name = "the test machine",
                  .cores = 2,
                  .memory_bytes = int64_t{16} << 30,
                  .speeds = Speeds{flops, flops, 12e9, 12e9, 2e-6, link, link},
                  .host_memory_bytes = int64_t{16} << 30};
  machine.speeds->host_bytes_per_s = link.bytes_per_s;
  if (device == DeviceKind::cuda) {
    const Machine real = find_machine(device);
    machine.gpus = real.gpus;
    machine.memory_bytes = real.memory_bytes;
  }
  return machine;
}

}  // namespace ppl
