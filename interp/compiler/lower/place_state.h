#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"
#include "runtime/plan/plan.h"

namespace ppl {

// What cuBLAS assumes of its operands.
constexpr int64_t aligned(int64_t bytes) { return (bytes + 255) / 256 * 256; }

// The bytes of one rank's arena, by kind.
struct Memory {
  int64_t weights = 0;  // In the run's precision.
  int64_t gradients = 0;
  int64_t optimizer = 0;    // Its state, and with bf16 the fp32 master weights.
  int64_t activations = 0;  // Kept between jobs, in flight, or temporary within a job.
  int64_t workspace = 0;    // The kernels' scratch, constant tables and alignment.
  int64_t host = 0;         // What is offloaded, in an arena of its own. It is no part of the peak.

  int64_t peak() const { return weights + gradients + optimizer + activations + workspace; }
};

// A rank's variables, which are at the start of its two arenas.
struct RankState {
  static constexpr int64_t absent = -1;

  std::vector<int64_t> addresses;  // Of each variable that has memory of its own.
  int64_t bytes = 0;
  Memory memory;

  // Absent if the rank lacks it.
  std::optional<Ref> find(const Graph& graph, VariableId id) const;
};

struct PlacedState {
  std::vector<RankState> ranks;
  std::vector<int> rank_of_stage;
  std::vector<std::vector<int32_t>> stages;  // See find_variable_stages().
};

// A weight is on every rank that uses it, with all that it owns. Each of them makes the same
// update, so tied weights stay equal.
PlacedState place_state(const Graph& graph, const std::vector<int>& rank_of_stage, int ranks);

}  // namespace ppl
