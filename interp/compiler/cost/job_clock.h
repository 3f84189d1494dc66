#pragma once

#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

#include "interp/compiler/cost/rates.h"

namespace ppl {

// Follows one job: its kernels run in turn, and so do the collectives of each group, beside them.
// A collective starts only once the one before it has, whatever its group, and slows the kernels.
// Copies to the host run in turn too, as do those from it, and slow nothing.
class JobClock {
 public:
  // The node would take `seconds` by itself. Returns by how much it holds up the next kernel.
  double run(const Graph& graph, NodeId id, double seconds, const Rates& rates);

  double now() const { return now_; }
  double end() const { return std::max(now_, busy_until_); }

 private:
  void compute(const Node& node, const std::vector<double>* arrivals, double seconds,
               const Rates& rates);
  void communicate(NodeId id, const Node& node, bool follows_blocks, double seconds,
                   const Rates& rates);
  void copy(const Graph& graph, NodeId id, double seconds);

  double now_ = 0;
  double latest_start_ = 0;
  double busy_until_ = 0;  // Of any link.
  std::map<MeshAxis, double> links_;
  std::map<HostCopy, double> host_links_;
  std::vector<NodeId> copies_;  // That have not been awaited.
  std::unordered_map<NodeId, std::vector<double>>
      ends_;  // Of each block of a collective, or a copy.
  NodeId previous_ = no_id;
  std::vector<double> block_ends_;  // Of the latest kernel.
};

}  // namespace ppl
