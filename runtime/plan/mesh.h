#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/mesh.h"

namespace ppl {

// Ranks are numbered as in Megatron: tp changes fastest, then dp, then pp. All that share a place
// in the pipeline run one program.
struct Mesh {
  int dp = 1;
  int tp = 1;
  int pp = 1;
  bool sequence_parallel = false;
  int zero = 0;  // Sharded over dp from 1 on: the optimizer's state; 2: gradients; 3: weights.

  int ranks() const { return pp * peers().size; }

  MeshAxis tensor_axis() const { return {tp, 1}; }
  MeshAxis data_axis() const { return {dp, tp}; }
  MeshAxis pipeline_axis() const { return {pp, dp * tp}; }
  MeshAxis peers() const { return {dp * tp, 1}; }  // The ranks that run one program.

  // Of an axis of a job's collective. A factor of tp may have dp's size, but never its stride.
  std::string_view name_of(MeshAxis axis) const { return axis == data_axis() ? "dp" : "tp"; }

  // The rank at another place in the pipeline that has this one's other coordinates.
  int rank_at(int place, int rank) const { return place * peers().size + rank % peers().size; }

  bool shards_optimizer() const { return dp > 1 && zero >= 1; }
  bool shards_gradients() const { return dp > 1 && zero >= 2; }
  bool shards_weights() const { return dp > 1 && zero >= 3; }

  int64_t shard_elements(int64_t elements) const { return (elements + dp - 1) / dp; }
};

struct Collective {
  enum class Kind : uint8_t { all_reduce, all_gather, reduce_scatter };

  Kind kind = Kind::all_reduce;
  MeshAxis over;
};

constexpr std::string_view name_of(Collective::Kind kind) {
  return kind == Collective::Kind::all_reduce   ? "all_reduce"
         : kind == Collective::Kind::all_gather ? "all_gather"
                                                : "reduce_scatter";
}

}  // namespace ppl
