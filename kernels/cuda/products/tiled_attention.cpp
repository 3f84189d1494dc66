#include "kernels/cuda/products/tiled_attention.h"

#include <map>
#include <tuple>

#include "kernels/cuda/check.h"
#include "kernels/cuda/products/attention_tiles.h"
#include "kernels/cuda/products/copy_tile.h"
#include "kernels/cuda/products/merge_tile.h"

namespace ppl::cuda::products {
namespace {

// Of rows that are so many elements apart, to operand 0 from operand 1.
Routine copy_rows(DType to, int64_t to_stride, DType from, int64_t from_stride, int64_t rows,
                  int64_t columns, bool accumulate = false) {
  return copy_tile({{0}, to, false, to_stride}, {{1}, from, false, from_stride}, rows, columns,
                   accumulate);
}

void run_copy(const Routine& copy, std::byte* to, std::byte* from, const Launch& launch) {
  const std::array operands{to, from};
  copy({operands, nullptr, launch.stream, launch.context});
}

class TiledAttention {
 public:
  TiledAttention(CudnnAttention& cudnn, const AttentionProblem& problem,
                 std::span<const int> alignments, const Budget& budget)
      : whole_(problem), roles_(problem.roles()), tiles_(problem, budget) {
    for (int64_t coordinate = 0; coordinate < problem.by.queries.over.size; ++coordinate) {
      tiles_.for_each(coordinate, [&](const AttentionTile& tile) {
        if (!steps_.contains(shape_of(tile)))
          steps_[shape_of(tile)] = steps_for(tiles_.problem_of(tile), cudnn, alignments, budget);
      });
    }
    for (const AttentionTiles::Sum& sum : tiles_.sums) {
      const Tensor& result = problem.tensor(sum.role);
      roundings_.push_back(copy_rows(DType::bf16, result.strides[1], DType::f32, sum.width,
                                     result.shape[1], sum.width));
    }
  }

  void operator()(const Launch& launch) const {
    for (int64_t sample = 0; sample < whole_.batch; ++sample) {
      for (int64_t kv_head = 0; kv_head < whole_.kv_heads; kv_head += tiles_.kv_heads)
        run_slice(launch, sample, kv_head);
    }
  }

 private:
  using Addresses = std::array<std::byte*, max_operands>;

  // What all tiles of one shape launch. Only a gradient has the last two.
  struct TileSteps {
    Routine attend;
    Routine pack_logsumexp;
    std::vector<Routine> adds;  // For each sum.
  };

  static std::tuple<int64_t, int64_t, bool> shape_of(const AttentionTile& tile) {
    return {tile.queries.size, tile.keys.size, tile.causal};
  }

  TileSteps steps_for(const AttentionProblem& part, CudnnAttention& cudnn,
                      std::span<const int> alignments, const Budget& budget) const {
    TileSteps steps{cudnn.prepare(part, alignments, budget)};
    if (!part.backward) return steps;
    steps.pack_logsumexp =
        copy_rows(DType::f32, part.seq, DType::f32, whole_.seq, part.heads, part.seq);
    for (const AttentionTiles::Sum& sum : tiles_.sums) {
      steps.adds.push_back(copy_rows(DType::f32, sum.width, DType::bf16, sum.width,
                                     part.tensor(sum.role).shape[1], sum.width, true));
    }
    return steps;
  }

  size_t index_of(Role role) const { return std::ranges::find(roles_, role) - roles_.begin(); }

  void run_slice(const Launch& launch, int64_t sample, int64_t kv_head) const {
    Addresses slice{};
    for (size_t i = 0; i < roles_.size(); ++i)
      slice.at(i) =
          launch.operands[i] + slice_offset(whole_.operands[i], whole_.kv_heads, sample, kv_head);
    for (const AttentionTiles::Sum& sum : tiles_.sums) {
      if (!whole_.backward) continue;
      check(cudaMemsetAsync(address(sum.total, launch), 0, sum.total_bytes, launch.stream),
            "cudaMemsetAsync");
    }
    tiles_.for_each(whole_.by.queries.over.coordinate(launch.context.rank),
                    [&](const AttentionTile& tile) { run_tile(launch, slice, tile); });
    for (size_t i = 0; i < roundings_.size(); ++i) {
      const AttentionTiles::Sum& sum = tiles_.sums[i];
      run_copy(roundings_[i], slice.at(index_of(sum.role)), address(sum.total, launch), launch);
    }
  }

  void run_tile(const Launch& launch, Addresses operands, const AttentionTile& tile) const {
    const auto start_of = [&](Role role) {
      return (is_of_keys(role) ? tile.keys : tile.queries).start;
    };
    const auto total_of = [&](const AttentionTiles::Sum& sum) {
      return address(sum.total + start_of(sum.role) * sum.width * size_of(DType::f32), launch);
    };
    for (size_t i = 0; i < roles_.size(); ++i) {
      const Tensor& tensor = whole_.operands[i];
      const int64_t stride = tensor.strides[roles_[i] == Role::logsumexp ? 2 : 1];
      operands.at(i) += start_of(roles_[i]) * stride * size_of(tensor.dtype);
    }
    std::byte* packed = address(tiles_.logsumexp, launch);
    std::byte* joint = std::exchange(operands.at(index_of(Role::logsumexp)), packed);
    for (const AttentionTiles::Sum& sum : tiles_.sums)
      operands.at(index_of(sum.role)) = address(sum.tile, launch);

    const TileSteps& steps = steps_.at(shape_of(tile));
    if (whole_.backward) run_copy(steps.pack_logsumexp, packed, joint, launch);
    steps.attend({{operands.data(), roles_.size()},
                  address(tiles_.scratch, launch),
                  launch.stream,
                  launch.context});
    for (size_t i = 0; i < steps.adds.size(); ++i)
      run_copy(steps.adds[i], total_of(tiles_.sums[i]), address(tiles_.sums[i].tile, launch),
               launch);
    if (whole_.backward) return;
    const AttentionTiles::Sum& y = tiles_.sums[0];
    merge_tile({.queries = tile.queries.size,
                .heads = y.heads,
                .d = whole_.value_size,
                .tile = reinterpret_cast<const uint16_t*>(address(y.tile, launch)),
                .total = reinterpret_cast<float*>(total_of(y)),
                .tile_logsumexp = reinterpret_cast<const float*>(packed),
                .logsumexp = reinterpret_cast<float*>(joint),
                .head_stride = whole_.seq,
                .is_first = tile.keys.start == 0},
               launch.stream);
  }

  AttentionProblem whole_;
  std::vector<Role> roles_;
  AttentionTiles tiles_;
  std::map<std::tuple<int64_t, int64_t, bool>, TileSteps> steps_;
  std::vector<Routine> roundings_;  // For each sum.
};

}  // namespace

Routine prepare_tiled_attention(CudnnAttention& cudnn, const AttentionProblem& problem,
                                std::span<const int> alignments, const Budget& budget) {
  return TiledAttention(cudnn, problem, alignments, budget);
}

}  // namespace ppl::cuda::products
