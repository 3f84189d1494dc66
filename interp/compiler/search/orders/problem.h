#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "interp/compiler/search/orders/search.h"

namespace ppl {

constexpr double never = std::numeric_limits<double>::infinity();

// The rank of each stage.
using StageRanks = std::vector<int>;

// A schedule as one list, in which each job follows all that it waits for.
struct Sequence {
  StageRanks rank_of;
  std::vector<Job> jobs;
};

// What a job adds to the bytes that its stage holds.
inline int64_t growth_bytes(const StageCost& cost, JobKind kind) {
  switch (kind) {
    case JobKind::forward: return cost.forward_bytes;
    case JobKind::input: return cost.weight_bytes - cost.forward_bytes;
    case JobKind::weight: return -cost.weight_bytes;
    default: return -cost.forward_bytes;
  }
}

// Whether a B has any advantage over an I and a W.
inline bool gains_when_whole(const StageCost& cost) {
  return cost.overlap_seconds > 0 ||
         (cost.overlap_seconds == 0 && cost.weight_bytes > cost.forward_bytes);
}

// The search's arguments, and what its phases compute from them.
struct Problem {
  const Costs& costs;
  const SearchLimits& limits;

  int stages() const { return limits.ranks * limits.chunks; }

  Pipeline pipeline(const Sequence& sequence) const {
    Order order(limits.ranks);
    for (const Job& job : sequence.jobs) order[sequence.rank_of[job.stage]].push_back(job);
    return {std::move(order), limits.chunks, limits.microbatches};
  }

  // With one stage each and equal memories, the ranks are interchangeable.
  bool has_choice_of_placement() const {
    const auto [least, most] = std::ranges::minmax(limits.memory_bytes);
    return limits.placement.empty() && limits.ranks > 1 && (limits.chunks > 1 || least != most);
  }

  int64_t resident_bytes(int stage) const {
    return limits.resident_bytes.empty() ? 0 : limits.resident_bytes[stage];
  }

  // The least time for which one microbatch keeps the stage's rank busy.
  double work_seconds(int stage) const {
    const StageCost& cost = costs.stages[stage];
    const double whole = cost.seconds(JobKind::backward);
    const double split = cost.input_seconds + cost.weight_seconds;
    return cost.forward_seconds + (limits.split_backward ? std::min(whole, split) : whole);
  }

  // The least time in which a gradient passes through the stage.
  double gradient_seconds(int stage) const {
    const StageCost& cost = costs.stages[stage];
    const double whole = cost.seconds(JobKind::backward);
    return limits.split_backward ? std::min(whole, cost.input_seconds) : whole;
  }

  // The latency between a stage and the one before it. With no placement, the least that it can be.
  double hop_seconds(const StageRanks& rank_of, int stage) const {
    if (stage == 0) return 0;
    const bool crosses =
        rank_of.empty() ? limits.chunks == 1 : rank_of[stage] != rank_of[stage - 1];
    return crosses ? costs.latency_seconds : 0;
  }

  // For each stage, the least time from the start of an F job to the end of its I or B.
  std::vector<double> lifetimes(const StageRanks& rank_of) const {
    std::vector<double> seconds(stages());
    double trip = 0;
    for (int stage = stages() - 1; stage >= 0; --stage) {
      seconds[stage] = trip += costs.stages[stage].forward_seconds + gradient_seconds(stage);
      trip += 2 * hop_seconds(rank_of, stage);
    }
    return seconds;
  }

  // What each rank has left for its jobs.
  std::vector<int64_t> room_bytes(const StageRanks& rank_of) const {
    std::vector<int64_t> room = limits.memory_bytes;
    for (int stage = 0; stage < stages(); ++stage) room[rank_of[stage]] -= resident_bytes(stage);
    return room;
  }
};

}  // namespace ppl
