#pragma once

#include <cstdint>
#include <vector>

#include "interp/compiler/schedule/simulate.h"

namespace ppl {

// At most about two seconds of one core. A twentieth of it finds most of the gain.
inline constexpr int64_t default_search_effort = 260'000'000;

// What a schedule must keep to. The costs have `ranks * chunks` stages.
struct SearchLimits {
  int ranks = 1;
  int chunks = 1;
  int microbatches = 1;

  // Of each rank: for its stages' resident bytes, and for what they hold between jobs.
  std::vector<int64_t> memory_bytes;
  // Of each stage, counted against the rank that gets it. Empty for none.
  std::vector<int64_t> resident_bytes;
  // The rank of each stage. If it is empty, the search chooses.
  std::vector<int> placement;
  bool split_backward = true;  // If not, the result has only F and B jobs.

  // Orders that check_pipeline() has passed. The result is no slower than any of them that keeps
  // to the limits above and ascends. The others only suggest a placement.
  std::vector<Order> starts;

  // In steps, each about the work of timing one job. Whatever the effort, the search times the
  // starts and builds one order of its own.
  int64_t effort = default_search_effort;
};

struct SearchResult {
  // If not, no placement that was tried has room for even one microbatch. The order is then the
  // one that passes the memory by least, and `peak_bytes` says by how much.
  bool fits = false;

  Order order;                      // Each kind ascends in microbatch within a stage.
  double makespan = 0;              // As simulate() gives it.
  std::vector<int64_t> peak_bytes;  // Of each rank, with its resident bytes.
  double lower_bound = 0;           // No order within the limits is faster. Often none is as fast.
};

// Chooses the placement of the stages and the order of their jobs, for the shortest step. Equal
// arguments give equal results on every machine.
SearchResult search_schedule(const Costs& costs, const SearchLimits& limits);

}  // namespace ppl
