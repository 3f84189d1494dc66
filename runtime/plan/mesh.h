#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/mesh.h"

namespace ppl {

// All the ranks that share a coordinate on `pp` run one program.
struct Mesh {
  int dp = 1;
  int cp = 1;
  int tp = 1;
  int pp = 1;
  bool sequence_parallel = false;
  int zero = 0;  // From 1 on the replicas shard the optimizer's state; 2: gradients; 3: weights.
  // The blocks of tokens in which tp's collectives run beside their products. With 0, the compiler
  // chooses by their size.
  int tp_blocks = 0;
  int ep = 1;                     // So many neighbouring replicas share the experts out.
  double expert_capacity = 1.25;  // A rank's room for rows, as a multiple of the balanced load.

  struct NamedAxis {
    std::string_view name;
    int Mesh::*size;
    // Whether its ranks have different tokens. Each then has a term of every gradient and mean.
    bool divides_batch;
  };

  // Ranks are numbered as in Megatron: the coordinate on the first axis changes fastest.
  static constexpr std::array<NamedAxis, 4> axes{{{"tp", &Mesh::tp, false},
                                                  {"cp", &Mesh::cp, true},
                                                  {"dp", &Mesh::dp, true},
                                                  {"pp", &Mesh::pp, false}}};

  MeshAxis axis(int Mesh::*size) const {
    int stride = 1;
    for (size_t i = 0; axes[i].size != size; ++i) stride *= this->*axes[i].size;
    return {this->*size, stride};
  }

  MeshAxis tensor_axis() const { return axis(&Mesh::tp); }
  MeshAxis context_axis() const { return axis(&Mesh::cp); }
  MeshAxis data_axis() const { return axis(&Mesh::dp); }
  MeshAxis pipeline_axis() const { return axis(&Mesh::pp); }
  MeshAxis peers() const { return {pipeline_axis().stride, 1}; }  // Who run one program.

  // The ranks that have different tokens. Their axes come last before `pp`.
  MeshAxis replicas() const {
    int size = 1;
    for (const NamedAxis& named : axes) size *= named.divides_batch ? this->*named.size : 1;
    return {size, peers().size / size};
  }

  // The two factors of those: ranks that have different experts, and ranks that have the same.
  MeshAxis expert_axis() const { return {ep, replicas().stride}; }
  MeshAxis expert_replicas() const { return {replicas().size / ep, replicas().stride * ep}; }

  int ranks() const { return pp * peers().size; }

  // Whether the members of a group differ on an axis. A group may be a factor of one axis, or the
  // product of several.
  bool spans(MeshAxis group, int Mesh::*size) const {
    const MeshAxis named = axis(size);
    return std::max(group.stride, named.stride) <
           std::min(group.stride * group.size, named.stride * named.size);
  }

  bool is_of_replicas(MeshAxis group) const {
    return group.size > 1 && (group == replicas() || group == expert_replicas());
  }

  // "tp", or "dp and tp".
  std::string name_of(MeshAxis group) const {
    if (ep > 1 && ep < replicas().size && group == expert_axis()) return "ep";
    std::string names;
    for (const NamedAxis& named : axes) {
      if (spans(group, named.size))
        names = std::string(named.name) + (names.empty() ? "" : " and ") + names;
    }
    return names;
  }

  // The rank at another coordinate on `pp` that has this one's other coordinates.
  int rank_at(int pipeline_rank, int rank) const {
    return pipeline_rank * peers().size + rank % peers().size;
  }
};

struct Collective {
  // The last two are all-to-alls, which take a route's rows to their experts' ranks, and back.
  enum class Kind : uint8_t { all_reduce, all_gather, reduce_scatter, to_experts, from_experts };

  Kind kind = Kind::all_reduce;
  MeshAxis over;

  bool is_all_to_all() const { return kind >= Kind::to_experts; }
};

// One call of `route`. In each microbatch, the ranks of a group sort their tokens' choices into
// rows, and swap their counts for each expert. A rank then takes the rows for its own experts in
// rounds, in the order of expert, sender and token.
struct Route {
  int32_t id = 0;
  MeshAxis over;
  int64_t experts = 1;
  int64_t rows = 1;         // That each rank sends, and so gets when the load is balanced.
  int64_t room = 1;         // For the rows of one round.
  int64_t most_rounds = 1;  // If a token chooses no expert twice.

  int64_t own_experts() const { return experts / over.size; }
  bool can_overflow() const { return room < over.size * rows; }
};

inline constexpr int32_t no_route = -1;

// Between a rank's device and its host.
enum class HostCopy : uint8_t { offload, reload };

constexpr std::string_view name_of(HostCopy copy) {
  return copy == HostCopy::offload ? "offload" : "reload";
}

constexpr std::string_view name_of(Collective::Kind kind) {
  using enum Collective::Kind;
  return kind == all_reduce       ? "all_reduce"
         : kind == all_gather     ? "all_gather"
         : kind == reduce_scatter ? "reduce_scatter"
                                  : "all_to_all";
}

}  // namespace ppl
