#pragma once

#include <map>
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
  int64_t optimizer = 0;    // AdamW's moments, and with bf16 the fp32 master weights.
  int64_t activations = 0;  // Kept between jobs, in flight, or temporary within a job.
  int64_t workspace = 0;    // The kernels' scratch, constant tables and alignment.

  int64_t peak() const { return weights + gradients + optimizer + activations + workspace; }
};

// A rank's slice of a weight. Where the replicas share the optimizer's work, each updates a shard.
struct WeightState {
  int64_t elements = 0;  // That this rank updates.
  bool sharded = false;

  int64_t working = 0;  // What the jobs read, in the run's precision: all shards, unless zero is 3.
  Ref copy;             // This rank's part of that.
  Ref master;           // The same in fp32: `copy` itself, or an array of its own.
  // Only a weight that is trained has the rest.
  std::vector<int32_t> accumulators;
  int64_t mean = 0;
  int64_t variance = 0;

  HeldWeight held() const;
};

struct Accumulator {
  int64_t address = 0;
  int64_t elements = 0;  // With padding, if it is to be scattered.
  Ref own;               // The part that the rank's update reads.
};

// What lasts from step to step, at the start of a rank's arena.
struct RankState {
  std::map<WeightId, WeightState> weights;
  std::map<int32_t, Accumulator> accumulators;
  std::map<NodeId, int64_t> constants;

  // Each weight's squared gradient norm, the loss and the flag. Zero where it is another rank's.
  int64_t own_totals = 0;
  int64_t flag = 0;
  int64_t shares = 0;       // For each, 1 over the number of peers that have the same number.
  int64_t peer_totals = 0;  // Summed over the peers.
  int64_t gathered_totals = 0;
  int64_t totals = 0;  // Summed over the ranks, and followed by the gradient norm.

  int64_t bytes = 0;
  Memory memory;
};

struct State {
  std::vector<RankState> ranks;
  std::vector<int> rank_of_stage;
  std::vector<int> accumulator_stages;  // Where each is added to.
  std::vector<int> weight_owners;       // The one rank that counts each in the gradient norm.
};

// How many numbers `own_totals` has.
inline int64_t count_totals(const Graph& graph) { return std::ssize(graph.weights) + 2; }

// Which elements of the weight each rank's `master` has.
Portion portion_of(const Graph& graph, WeightId id, bool sharded);

// A weight lives on every rank that uses it. Each of them has all its accumulators, and makes the
// same update, so tied weights stay equal.
State place_state(const Graph& graph, const std::vector<int>& rank_of_stage, int ranks);

}  // namespace ppl
