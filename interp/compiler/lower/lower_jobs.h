#pragma once

#include <map>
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

// How a body uses memory.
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
};

// The bodies of one rank's scheduled jobs.
struct Bodies {
  std::vector<Body> list;
  std::vector<Footprint> footprints;
  std::map<Part, int32_t> index;  // By stage and kind of job.
  int64_t end = 0;     // Of the temporaries, which follow the state. All jobs share their bytes.
  int32_t events = 0;  // Likewise for their collectives, each of which ends within its job.
};

// Makes one body for each stage and kind of job that the rank lists, and places its temporaries.
Bodies lower_jobs(const Graph& graph, const Handoffs& handoffs, const RankState& state,
                  const std::vector<Job>& jobs);

}  // namespace ppl
