#pragma once

#include <functional>
#include <string>
#include <vector>

#include "interp/compiler/schedule/score.h"
#include "interp/tools/driver/session.h"

namespace ppl {

// A way to run the program, and what its plan says.
struct Tuning {
  std::string summary;  // "dp 4, tp 2..."
  std::string blocks;   // To append to the program.
  Outcome outcome;
  double mfu = 0;
  int64_t memory_bytes = 0;
  std::string advice;  // On what `tune` leaves as it is. May be empty.

  bool fits() const { return outcome.peak_bytes <= memory_bytes; }
};

inline constexpr int most_tuned_ranks = 1 << 20;

// Searches the mesh, zero, chunks, micro batch, layers, schedule and recompute rules for this many
// ranks, at the program's global batch. What a `--set` sets stays as it is. Returns the plan that
// choose_outcome() prefers, and if that fits, its alternatives: the fastest, those of other meshes,
// and leaner ones. `on_plan` sees each plan as it comes.
// Throws a Diagnostic if the program can't be planned on that many ranks at all.
std::vector<Tuning> tune(Session& session, Target target, int ranks,
                         const std::function<void(const Tuning&)>& on_plan);

// The same search, until a plan fits. If none does, it returns the leanest.
Tuning find_any_fit(Session& session, Target target, int ranks);

}  // namespace ppl
