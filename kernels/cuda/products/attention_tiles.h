#pragma once

// Attention that is too much for one call of cuDNN, as tiles of the scores that are each whole or
// causal. As in ring attention, the tiles' results are merged by their logsumexps, and their
// gradients, which take the joint logsumexp, are added up. Both go in one order, in fp32.

#include <array>

#include "kernels/cuda/products/attention_sizes.h"

namespace ppl::cuda::products {

struct AttentionTile {
  Range queries, keys;
  bool causal = false;  // If so, it is square.
};

// For a problem that doesn't suit cuDNN as a whole.
bool suits_tiles(const AttentionProblem& problem, int capability, const Budget& budget);

// Each tile covers a slice: some key-value heads of one sample.
class AttentionTiles {
 public:
  // A result that is added up: y; or dq, dk and dv. Both buffers are [positions, heads, d].
  struct Sum {
    Role role;
    int64_t heads;  // Of a slice.
    int64_t width;  // The elements at one position.
    Place tile;     // In bf16.
    Place total;    // In fp32.
    int64_t total_bytes;
  };

  AttentionTiles(const AttentionProblem& problem, const Budget& budget);

  // Its results are dense, and its other operands lie as the whole problem's do.
  AttentionProblem problem_of(const AttentionTile& tile) const;

  // Visits those of the rank with this coordinate in `by.queries.over`. Each query meets its keys
  // in ascending order.
  template <class Visit>
  void for_each(int64_t coordinate, const Visit& visit) const {
    if (!whole_.by.causal) return rectangle({0, whole_.seq}, {0, whole_.keys}, visit);
    const int64_t first = whole_.by.first_query;
    if (first > 0) rectangle({0, whole_.seq}, {0, first}, visit);
    staircase({0, whole_.seq / run_}, coordinate, visit);
  }

  int64_t kv_heads;  // Of a slice. They divide the problem's.
  std::vector<Sum> sums;
  Place logsumexp;  // A tile's.
  Place scratch;    // The workspace of a tile's problem.
  int64_t bytes = 0;

 private:
  static std::array<Range, 2> halves(Range range, int64_t unit) {
    const int64_t first = round_up(range.size / 2, unit);
    return {{{range.start, first}, {range.start + first, range.size - first}}};
  }

  template <class Visit>
  void rectangle(Range queries, Range keys, const Visit& visit) const {
    if (queries.size > side_) {
      for (const Range half : halves(queries, cudnn_block)) rectangle(half, keys, visit);
    } else if (keys.size > side_) {
      for (const Range half : halves(keys, cudnn_block)) rectangle(queries, half, visit);
    } else {
      visit(AttentionTile{queries, keys});
    }
  }

  template <class Visit>
  void triangle(Range queries, int64_t first_key, const Visit& visit) const {
    if (queries.size <= side_)
      return visit(AttentionTile{queries, {first_key, queries.size}, true});
    const auto [early, late] = halves(queries, cudnn_block);
    triangle(early, first_key, visit);
    rectangle(late, {first_key, early.size}, visit);
    triangle(late, first_key + early.size, visit);
  }

  // The rank has a run of queries in each of these parts of the sample. Halving, and widths that
  // are powers of two, keep the tiles large and their shapes few: cuDNN compiles each shape.
  template <class Visit>
  void staircase(Range parts, int64_t coordinate, const Visit& visit) const {
    int64_t key = whole_.by.first_query + parts.start * period_;
    if (parts.size > 1) {
      const auto [early, late] = halves(parts, 1);
      staircase(early, coordinate, visit);
      rectangle({late.start * run_, late.size * run_}, {key, early.size * period_}, visit);
      return staircase(late, coordinate, visit);
    }
    const Range queries{parts.start * run_, run_};
    for (int64_t runs = 1; runs <= coordinate; runs *= 2) {
      if ((coordinate & runs) == 0) continue;
      rectangle(queries, {key, runs * run_}, visit);
      key += runs * run_;
    }
    triangle(queries, key, visit);
  }

  AttentionProblem whole_;
  int64_t run_, period_;  // The queries are `run_` of each `period_` positions.
  int64_t side_;          // The most queries or keys of a tile.
};

}  // namespace ppl::cuda::products
