#pragma once

// Brings one rank's NCCL call together with the matching calls of its peers.

#include <functional>
#include <string>
#include <vector>

#include "tests/cuda/standin/collectives.h"
#include "tests/cuda/standin/machine.h"

namespace ppl::standin {

struct Attendance {
  std::string topic;      // The same in the matching calls, and in no others.
  std::vector<int> gpus;  // Of each rank that takes part.
  size_t member = 0;      // The caller's, among those.
  Collective::Call call;
  const void* from = nullptr;
  void* to = nullptr;
  std::function<bool()> aborted;
};

struct Paired {
  Work work;  // For the caller to name and enqueue.
  std::vector<Access> accesses;
};

// It is a violation if the calls differ. The caller holds the machine's lock.
Paired pair_up(const Attendance& own);

}  // namespace ppl::standin
