#pragma once

#include <vector>

#include "runtime/links/transport.h"

namespace ppl::cuda {

// One rank's part in one split of the communicator that holds everybody.
struct Share {
  static constexpr int none = -1;

  int link = none;  // An index into the topology's groups, or past them into its routes.
  int place = 0;    // In the group. A route's sender is 0, and its receiver 1.
};

// The splits that give a communicator to each route, and to each group but the first. A split
// involves every rank and is slow, so it serves many links that have no rank in common: how many
// splits there are depends on a rank's links, and not on the number of ranks.
std::vector<Share> plan_splits(const Topology& topology, int rank);

}  // namespace ppl::cuda
