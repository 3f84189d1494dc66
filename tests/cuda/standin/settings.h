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
  driver,   // There is no driver.
  library,  // There are no libraries.
  old_gpu,  // GPU 1 has compute capability 7.5.
  start,    // NCCL can't start on GPU 1, and the others wait for it.
  memory,   // NCCL runs out of memory there.
  warm_up,  // GPU 1 stops at its first launch, before any step.
  kernel,   // The kernel makes an illegal access.
  stall,    // The GPU stops, and nothing says so.
  network,  // Its communicators fail.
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
};

const Settings& settings();

// Empty if the variable is not set.
std::string text_of(const char* variable);

}  // namespace ppl::standin
