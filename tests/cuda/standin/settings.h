#pragma once

// The machine that the stand-in plays, as the environment describes it.

#include <cstdint>
#include <string>

namespace ppl::standin {

// When work runs, and which stream goes first.
enum class Policy : uint8_t {
  mixed,   // One of the others, drawn anew for each run in the process.
  eager,   // All that can run does, at once.
  random,  // A little runs after each call.
  late,    // Only what a waiting host needs.
  starve,  // Nothing until a host waits, and then always the same streams first.
};

// What goes wrong. The last three strike GPU 1 at its first launch of step 2.
enum class Fault : uint8_t {
  none,
  driver,       // There is no driver.
  old_driver,   // It is too old for the CUDA runtime.
  library,      // There are no libraries.
  old_gpu,      // GPU 1 has compute capability 7.5.
  old_nccl,     // NCCL is release 2.20.
  serial_nccl,  // It is a build of 2.26 for CUDA 12.2.
  capture,      // No stream can be captured.
  multicast,    // The NVSwitch has no multicast object left, for NVLS.
  start,        // NCCL can't start on GPU 1, and the others wait for it.
  warm_up,      // GPU 1 stops at its first launch, before any step.
  kernel,       // The kernel makes an illegal access.
  stall,        // The GPU stops, and nothing says so.
  network,      // Its communicators fail.
};

inline constexpr int faulty_gpu = 1;
inline constexpr int64_t faulty_step = 2;

struct Settings {
  int gpus;            // PPL_STANDIN_GPUS (4)
  uint64_t seed;       // PPL_STANDIN_SEED (0)
  Policy policy;       // PPL_STANDIN_POLICY (mixed)
  Fault fault;         // PPL_STANDIN_FAULT (none)
  bool abort_blocks;   // PPL_STANDIN_ABORT (returns), or blocks
  std::string folder;  // PPL_STANDIN_FOLDER, in which NCCL's ranks meet if they are processes
  int64_t free_bytes;  // PPL_STANDIN_FREE_MIB (all), that other programs leave of each GPU
  // PPL_STANDIN_MOST_QUEUED (any): NCCL calls that one communicator may queue, with no kernel
  // between them, ahead of a call of another. See Machine::note_call.
  uint64_t most_queued;
  // PPL_STANDIN_MOST_LAUNCHES (any): of kernels and graphs, by one rank in a step.
  uint64_t most_launches;
};

// A test may change them before it starts a thread.
Settings& settings();

// Empty if the variable is not set.
std::string text_of(const char* variable);
uint64_t number(const char* variable, uint64_t otherwise);

}  // namespace ppl::standin
