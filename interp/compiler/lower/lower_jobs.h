#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "interp/compiler/jobs/handoffs.h"
#include "interp/compiler/lower/place_state.h"
#include "runtime/plan/plan.h"

namespace ppl {

// The actions of a body between which a tensor must stay intact, both included.
struct Lifetime {
  int32_t first = 0;
  int32_t last = 0;
};

// A tensor that outlives its job, or came before it. Each run of the body gives it an address.
struct Slot {
  int32_t handoff = no_id;
  bool written = false;
  Lifetime lifetime;
  int32_t readers = 0;  // Of the handoff's, those that this body covers.
};

struct Temporary {
  int64_t address = 0;
  int64_t bytes = 0;
  Lifetime lifetime;
  NodeId node = no_id;
  int32_t output = 0;
};

// What the compiler knows of a body: above all, how it uses memory.
struct Footprint {
  std::vector<Slot> slots;  // As the body's Refs number them.
  std::vector<Temporary> temporaries;
  int64_t temporary_bytes = 0;  // The most that are live at once,
  int32_t fullest_action = 0;   // which is here.

  // Each slot as the body first and last touches it, in order.
  struct Touch {
    int32_t slot;
    bool last;
  };
  std::vector<Touch> touches;

  std::vector<NodeId> nodes;   // For each action, the node whose work it does, or no_id.
  std::vector<int32_t> calls;  // The actions that start a collective.
  std::vector<std::pair<int32_t, VariableId>> variables;  // That the actions use, in order.
  int32_t replay_actions = 0;   // So many of the first need no gradient: see early_replays.h.
  std::vector<Lifetime> loops;  // Each Repeat, with its actions.

  std::span<const Touch> touches_within(int32_t first, int32_t end) const {
    const auto action_of = [&](const Touch& touch) {
      return touch.last ? slots[touch.slot].lifetime.last : slots[touch.slot].lifetime.first;
    };
    return {std::ranges::lower_bound(touches, first, {}, action_of),
            std::ranges::lower_bound(touches, end, {}, action_of)};
  }

  // Whether the step may do something else just before this action.
  bool can_pause_at(int32_t action) const {
    return std::ranges::none_of(
        loops, [&](const Lifetime& loop) { return loop.first < action && action <= loop.last; });
  }
};

// A job's nodes as actions. Its temporaries follow the state, and all jobs share their bytes.
struct LoweredJob {
  Body body;
  Footprint footprint;
  int64_t end = 0;         // Of the temporaries.
  int32_t events_end = 0;  // Of those that it uses.
};

// A job of a graph that runs once, and so hands nothing on. One that runs beside others is a single
// collective, which it leaves to be awaited on `first_event`.
LoweredJob lower_job(const Graph& graph, JobKind kind, const std::vector<NodeId>& nodes,
                     const RankState& state, int32_t first_event);

// The bodies of one rank's scheduled jobs.
struct Bodies {
  std::vector<Body> list;
  std::vector<Footprint> footprints;
  std::map<JobType, int32_t> index;  // By stage and kind of job.
  int64_t end = 0;                   // Of the temporaries.
  int32_t events =
      0;  // That all jobs share for their collectives, each of which ends within its job.
};

// For each stage, its nodes that compute.
std::vector<std::vector<NodeId>> nodes_by_stage(const Graph& graph, int stages);

// Makes one body for each stage and kind of job that the rank lists.
Bodies lower_jobs(const Graph& graph, const std::vector<std::vector<NodeId>>& stages,
                  const Handoffs& handoffs, const RankState& state, const std::vector<Job>& jobs);

}  // namespace ppl
