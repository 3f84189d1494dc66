#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "kernels/kernel.h"

namespace ppl {

enum class DeviceKind : uint8_t { cpu, cuda };

struct Link {
  double bytes_per_s = 0;  // Of one rank, in each direction.
  double seconds = 0;      // Before the first byte has made one hop.
};

// What the kernels reach on one core or one GPU.
struct Speeds {
  struct Flops {
    double peak = 0;  // Only MFU uses it.
    double products = 0;
    double attention = 0;
  };

  Flops fp32;
  Flops bf16;
  double bytes_per_s = 0;        // Of activations, which a cache may hold.
  double state_bytes_per_s = 0;  // Of the optimizer's arrays, which none does.
  double launch_seconds = 0;
  Link within_node;
  Link between_nodes;
  int capability = 90;  // A GPU's compute capability, as in sm_90. It decides how attention runs.

  int sms = 1;         // Of a GPU. A collective takes some of them.
  double error = 0.1;  // The share by which a step's estimate is likely to be off.

  double host_bytes_per_s = 0;  // Between a GPU and its host, in each direction.

  // Those that are measured on a CPU.
  std::array<double*, 13> numbers() {
    return {&fp32.peak,
            &fp32.products,
            &fp32.attention,
            &bf16.peak,
            &bf16.products,
            &bf16.attention,
            &bytes_per_s,
            &state_bytes_per_s,
            &launch_seconds,
            &within_node.bytes_per_s,
            &within_node.seconds,
            &between_nodes.bytes_per_s,
            &between_nodes.seconds};
  }
};

// What the planner knows of the hardware. Like the program, it is an input: equal machines and
// programs give equal plans.
struct Machine {
  std::string name;
  int gpus = 0;              // With none, the ranks run on the CPU.
  int cores = 1;             // What the ranks share out. A GPU counts as one.
  int64_t memory_bytes = 0;  // For all ranks' arenas together, in equal parts on the GPUs.

  std::optional<int> per_node;    // Ranks, if they are on several nodes.
  std::optional<Speeds> speeds;   // If absent: measure_speeds(), or what stdlib says of the GPU.
  std::string unusable_gpus;      // Why it is the CPU, if it has GPUs and nobody asked for the CPU.
  int64_t host_memory_bytes = 0;  // Of one node.

  DeviceKind device() const { return gpus > 0 ? DeviceKind::cuda : DeviceKind::cpu; }

  // Ranks take the GPUs in turn. Each gets as much as one on the most crowded GPU.
  int64_t memory_of_each(int ranks) const;

  int64_t workspace_bytes(const Kernel& kernel, int threads) const;
};

// The cores and the memory that this process may use.
Machine host_machine();

// Of the host's cores, while all are busy. It takes about a second, and the result is kept in the
// user's cache folder.
Speeds measure_speeds();

// The host, or its GPUs: by default, those if there are any. Throws RunError, which says what is
// missing, if `device` is cuda and there are none.
Machine find_machine(std::optional<DeviceKind> device);

// A machine whose rates never change, so that a test's plans are the same everywhere.
// Only the GPUs' count and memory are real. Throws as find_machine() does.
Machine test_machine(DeviceKind device = DeviceKind::cpu);

}  // namespace ppl
