#pragma once

#include <map>
#include <utility>
#include <vector>

#include "interp/compiler/lower/lower_jobs.h"
#include "interp/compiler/schedule/simulate.h"

namespace ppl {

// How the actions of a pair of jobs take turns. Each job keeps its own order, and so its bits.
struct Interleaving {
  struct Piece {
    int32_t job;  // 0 or 1.
    int32_t first;
    int32_t end;
  };
  std::vector<Piece> pieces;
  double saved_seconds = 0;
};

// A rank's pairs, by the place of their first job in its order.
using Pairs = std::map<int32_t, const Interleaving*>;

// Those of one rank, by the two bodies.
class Interleavings {
 public:
  Interleavings(const Bodies& bodies, const Costs& costs) : bodies_(bodies), costs_(costs) {}

  // Of the jobs that need not wait, the one that is nearer to its next all-to-all runs, which keeps
  // the link busy.
  const Interleaving& of(int32_t first_body, int32_t second_body);

 private:
  const Bodies& bodies_;
  const Costs& costs_;
  std::map<std::pair<int32_t, int32_t>, Interleaving> known_;
};

// Gives the bodies of these kinds of jobs temporaries and events that no other kind has.
void move_apart(Bodies& bodies, const std::vector<JobKind>& kinds, int64_t state_bytes);

}  // namespace ppl
