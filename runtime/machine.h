#pragma once

#include <cstdint>
#include <string>

#include "kernels/kernel.h"

namespace ppl {

// What the planner knows of the hardware. Like the program, it is an input: equal machines and
// programs give equal plans.
struct Machine {
  std::string name;
  int cores = 1;
  int64_t memory_bytes = 0;  // For all ranks' arenas together.

  // Of one core, each second.
  double fp32_flops = 0;
  double bf16_flops = 0;
  double streamed_bytes = 0;

  double launch_seconds = 0;
  double message_seconds = 0;  // Before the first byte arrives.

  int64_t (*workspace_bytes)(const Kernel& kernel, int threads) = nullptr;
};

// The cores and the memory that this process may use, with nominal rates.
Machine this_machine();

// A machine that never changes, so that a test's plans are the same everywhere.
Machine test_machine();

}  // namespace ppl
