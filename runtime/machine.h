#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/kernel.h"

namespace ppl {

enum class DeviceKind : uint8_t { cpu, cuda };

// What the planner knows of the hardware. Like the program, it is an input: equal machines and
// programs give equal plans.
struct Machine {
  std::string name;
  int gpus = 0;              // With none, the ranks run on the CPU.
  int cores = 1;             // What the ranks share out. A GPU counts as one.
  int64_t memory_bytes = 0;  // For all ranks' arenas together, in equal parts on the GPUs.

  // Of one core, each second.
  double fp32_flops = 0;
  double bf16_flops = 0;
  double streamed_bytes = 0;

  double launch_seconds = 0;
  double message_seconds = 0;  // Before the first byte arrives.

  DeviceKind device() const { return gpus > 0 ? DeviceKind::cuda : DeviceKind::cpu; }

  // Ranks take the GPUs in turn. Each gets as much as one on the most crowded GPU.
  int64_t memory_of_each(int ranks) const;

  int64_t workspace_bytes(const Kernel& kernel, int threads) const;
};

// The cores and the memory that this process may use, with nominal rates.
Machine host_machine();

// The host, or its GPUs: by default, those if there are any. Throws RunError, which says what is
// missing, if `device` is cuda and there are none.
Machine find_machine(std::optional<DeviceKind> device);

// A machine whose rates never change, so that a test's plans are the same everywhere.
// Only the GPUs' count and memory are real. Throws as find_machine() does.
Machine test_machine(DeviceKind device = DeviceKind::cpu);

}  // namespace ppl
