#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "runtime/devices/device.h"
#include "runtime/links/routing.h"
#include "runtime/plan/mesh.h"

namespace ppl {

// Who talks to whom, so that every link can be made before the first step. All ranks have the same.
struct Topology {
  int ranks = 1;
  std::vector<std::pair<int, int>> routes;  // From, to. Sorted, and each is there once.
  std::vector<std::vector<int>> groups;     // Each is ascending. Group 0 is everybody.
  std::vector<int> blocks;                  // That NCCL may use for each group.
  int64_t nccl_bytes = 0;                   // That the plan expects it to take of each GPU.
  std::set<int> with_all_to_all;            // The groups in which each member sends to each.
};

// One rank's link to the others. Each call puts its work on `stream`, and may block the host until
// the peers make the matching call. One host thread makes the calls. Sizes are at least 1.
class Transport : public Resource {
 public:
  // Along a route, sends and receives pair up in order. Each end always uses one stream.
  virtual void send(Stream& stream, int peer, const std::byte* from, int64_t bytes) = 0;
  virtual void receive(Stream& stream, int peer, std::byte* to, int64_t bytes) = 0;

  // A `group` is an index into the topology's, and each member's part is `count` elements.
  // `from` and `to` are apart, or the smaller is this rank's part of the larger. A group's calls
  // run in the order in which they are made, on whatever streams; to overlap two, list the group
  // twice. Sums are of fp32 or bf16. NCCL picks their order and rounds at each hop; the other
  // transports add in the group's order, in fp32, and round once.
  //  - all_gather: `to` gets every member's `from`, in the group's order.
  //  - reduce_scatter: `from` has a part for each member, and `to` gets the sum of this rank's.
  //  - all_reduce: `to`, which may be `from`, gets the sum of every member's `count` elements.
  virtual void collective(Collective::Kind kind, Stream& stream, int group, const std::byte* from,
                          std::byte* to, int64_t count, DType dtype) = 0;

  struct Operands {
    const std::byte* from;
    std::byte* to;
    int64_t count;
  };

  // The same for several tensors, which a transport may move as one. NCCL's order of summing then
  // depends on the whole list.
  virtual void coalesced(Collective::Kind kind, Stream& stream, int group,
                         std::span<const Operands> tensors, DType dtype) {
    for (const auto& [from, to, count] : tensors)
      collective(kind, stream, group, from, to, count, dtype);
  }

  // Each member's pieces for another fill that one's pieces from it. The routing must stay as it is
  // until the stream has run the call.
  virtual void all_to_all(Stream& stream, int group, const AllToAll& call) = 0;

  // Any thread may call these two, while the host is in another call.

  // Throws RunError if work that was put on a stream has failed. Never blocks.
  virtual void check() {}

  // Frees the device from transfers that will never end, just before the process exits. May block.
  virtual void abort() {}
};

}  // namespace ppl
