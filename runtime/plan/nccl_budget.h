#pragma once

// What CUDA and NCCL take of a GPU. The runtime configures NCCL from this, and the planner prices
// it.
//
// Every collective is a ring with the Simple protocol, whatever its size: among n ranks a gather or
// a scatter has n - 1 hops, and an all-reduce twice as many. No tree, PAT or NVLS is used.

#include <algorithm>
#include <cstdint>

#include "runtime/plan/mesh.h"

namespace ppl::nccl_budget {

// A block holds an SM for as long as its kernel runs or waits for a peer. These are the most that a
// communicator gets. NCCL takes fewer only on slow links, such as PCIe.
inline constexpr int route_blocks = 2;  // Two routes fit in the SMs that products leave spare.
inline constexpr int light_blocks = 1;  // For a group that carries only a few numbers.

// The blocks decide the order of a sum, so they follow from the group's use, and never from `pp`.
inline int blocks_of(const Mesh& mesh, MeshAxis group) {
  if (mesh.spans(group, &Mesh::pp)) return light_blocks;
  // Compute waits for tp and cp, so they get all that NVLink can use.
  if (!mesh.spans(group, &Mesh::dp)) return 24;
  // The fewer of its members a node has, the fewer network adapters the blocks must keep busy.
  return std::clamp(32 / group.stride, 4, 16);
}

// These four are generous estimates.
inline constexpr int64_t context_bytes = int64_t{1}
                                         << 30;            // With libraries' code, and CUDA graphs.
inline constexpr int64_t code_bytes = int64_t{512} << 20;  // NCCL's kernels and their stacks.
inline constexpr int64_t tables_bytes = int64_t{16} << 20;  // Of each communicator.

inline constexpr int64_t peer_bytes = int64_t{20} << 20;  // For each peer of an all-to-all.

// A block's buffers take 12 MiB over NVLink, and 10 MiB in each direction over a network.
constexpr int64_t communicator_bytes(int blocks) {
  return tables_bytes + blocks * (int64_t{20} << 20);
}

// On a rank that has a GPU of its own.
inline int64_t nccl_bytes(const Mesh& mesh) {
  if (mesh.ranks() == 1) return 0;
  int64_t bytes = code_bytes + communicator_bytes(light_blocks);  // That of all the ranks.
  for (const Mesh::NamedAxis& named : Mesh::axes) {
    const MeshAxis axis = mesh.axis(named.size);
    if (axis.size > 1) bytes += communicator_bytes(blocks_of(mesh, axis));
  }
  if (mesh.cp > 1 && mesh.dp > 1) bytes += communicator_bytes(blocks_of(mesh, mesh.replicas()));
  if (mesh.ep > 1) {
    for (const MeshAxis axis : {mesh.expert_axis(), mesh.expert_replicas()}) {
      if (axis.size > 1 && axis != mesh.replicas())
        bytes += communicator_bytes(blocks_of(mesh, axis));
    }
    bytes += (mesh.ep - 1) * peer_bytes;
  }
  // To and from both neighbours, and the other holder of a tied weight.
  return bytes + 2 * std::min(mesh.pp - 1, 3) * communicator_bytes(route_blocks);
}

// A rank's arena may have the memory that CUDA reports for its GPU, less this.
inline int64_t reserve_bytes(const Mesh& mesh) { return context_bytes + nccl_bytes(mesh); }

}  // namespace ppl::nccl_budget
