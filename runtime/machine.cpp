#include "runtime/machine.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/workspace.h"
#include "runtime/cuda/gpus.h"
#include "runtime/error.h"

namespace ppl {
namespace {

// A data sheet's peaks: fp32 without tensor cores, and dense bf16.
struct GpuModel {
  std::string_view name;
  double fp32_flops;
  double bf16_flops;
  double streamed_bytes;
};

// The first whose name is part of the GPU's counts. Any other GPU is taken for the last.
constexpr std::array gpu_models{
    GpuModel{"H200", 67e12, 989e12, 4.8e12},
    GpuModel{"H100 PCIe", 51e12, 756e12, 2.0e12},
    GpuModel{"H100", 67e12, 989e12, 3.35e12},
    GpuModel{"A100", 19.5e12, 312e12, 2.0e12},
};

// The share of a peak that kernels are assumed to reach.
constexpr double efficiency = 0.7;

Machine describe(const Gpus& gpus) {
  if (gpus.count == 0) throw RunError("there is no GPU to use: {}", gpus.missing);
  const auto* known = std::ranges::find_if(gpu_models, [&](const GpuModel& model) {
    return gpus.name.find(model.name) != std::string::npos;
  });
  const bool is_known = known != gpu_models.end();
  const GpuModel& model = is_known ? *known : gpu_models.back();
  return {.name = is_known ? gpus.name : fmt::format("{} (timed as an {})", gpus.name, model.name),
          .gpus = gpus.count,
          .cores = gpus.count,
          .memory_bytes = gpus.count * gpus.memory_bytes,
          .fp32_flops = efficiency * model.fp32_flops,
          .bf16_flops = efficiency * model.bf16_flops,
          .streamed_bytes = efficiency * model.streamed_bytes,
          .launch_seconds = 3e-6,
          .message_seconds = 20e-6};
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
  Machine machine{.name = "the test machine",
                  .cores = 2,
                  .memory_bytes = int64_t{16} << 30,
                  .fp32_flops = 100e9,
                  .bf16_flops = 100e9,
                  .streamed_bytes = 12e9,
                  .launch_seconds = 2e-6,
                  .message_seconds = 30e-6};
  if (device == DeviceKind::cuda) {
    const Machine real = find_machine(device);
    machine.gpus = real.gpus;
    machine.memory_bytes = real.memory_bytes;
  }
  return machine;
}

}  // namespace ppl
