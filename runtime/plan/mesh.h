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

  int ranks() const { return pp * peers().size; }

  // Whether the members of a group differ on an axis. A group may be a factor of one axis, or the
  // product of several.
  bool spans(MeshAxis group, int Mesh::*size) const {
    const MeshAxis named = axis(size);
    return std::max(group.stride, named.stride) <
           std::min(group.stride * group.size, named.stride * named.size);
  }

  bool is_of_replicas(MeshAxis group) const { return group.size > 1 && group == replicas(); }

  // "tp", or "dp and tp".
  std::string name_of(MeshAxis group) const {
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
  enum class Kind : uint8_t { all_reduce, all_gather, reduce_scatter };

  Kind kind = Kind::all_reduce;
  MeshAxis over;
};

// Between a rank's device and its host.
enum class HostCopy : uint8_t { offload, reload };

constexpr std::string_view name_of(HostCopy copy) {
  return copy == HostCopy::offload ? "offload" : "reload";
}

constexpr std::string_view name_of(Collective::Kind kind) {
  return kind == Collective::Kind::all_reduce   ? "all_reduce"
         : kind == Collective::Kind::all_gather ? "all_gather"
                                                : "reduce_scatter";
}

}  // namespace ppl
