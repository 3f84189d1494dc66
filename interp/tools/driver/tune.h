#pragma once

#include <functional>
#include <string>
#include <vector>

#include "interp/tools/driver/session.h"

namespace ppl {

// A way to run the program, and what its plan says.
struct Tuning {
  std::string summary;  // "dp 4, tp 2..."
  std::string blocks;   // To append to the program.
  bool fits = false;
  double step_seconds = 0;
  double mfu = 0;
  int64_t peak_bytes = 0;
  int64_t memory_bytes = 0;
};

// Searches the mesh, zero, chunks, micro batch, layers, schedule and recompute rules for this many
// ranks, at the program's global batch. Returns the plans that it finished, best first: those that
// fit by time, then the others by memory. `on_plan` sees each as it comes.
// Throws a Diagnostic if the program can't be planned on that many ranks at all.
std::vector<Tuning> tune(Session& session, Target target, int ranks,
                         const std::function<void(const Tuning&)>& on_plan);

}  // namespace ppl
