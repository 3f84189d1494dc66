// A product for each group of rows. Each is cut into tiles by its own shape, as in matmul.cpp, and
// a task is a strip of one group's columns.

#include <algorithm>

#include "kernels/cpu/core.h"
#include "kernels/cpu/products/cut.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

namespace ppl::cpu {
namespace {

// left [rows, depth] times right [depth, columns].
struct GroupProduct {
  Matrix left, right, result;
  int64_t rows, depth;
};

// The tiles and buffers of products that are at most as large as `left` makes them.
class Strips {
 public:
  Strips(const Tensor& left, int64_t columns, bool accumulate)
      : blocking_(by_->blocking(left)),
        most_rows_(std::min(left.shape[0], blocking_.rows)),
        most_depth_(std::min(left.shape[1], blocking_.depth)),
        columns_{columns, std::min(columns, blocking_.columns)},
        strip_panels_(std::min(columns_.pieces(), strip_columns / columns_.length)),
        tile_floats_(round_up(most_rows_, row_unit) * columns_.length),
        dtype_(product_dtype(left.dtype)),
        accumulate_(accumulate),
        left_(scratch.take(by_->left_elements(most_rows_, most_depth_), dtype_)),
        right_(scratch.take(by_->right_elements(most_depth_, columns_.length), dtype_)),
        sums_(scratch.take(tile_floats_ * (left.shape[1] > most_depth_ ? strip_panels_ : 1))),
        spare_(scratch.take(by_->scratch_floats(by_->right_elements(most_depth_, columns_.length),
                                                tile_floats_, dtype_))) {}

  // `product_of(group)` has `rows` or `depth` from the groups' sizes, in a window of so many rows.
  void run(const Launch& launch, int64_t groups, int64_t window, const auto& product_of) const {
    const RowGroups& sizes = launch.context.groups;
    int64_t heaviest = 0;
    for (int64_t group = 0; group < groups; ++group)
      heaviest = std::max(heaviest, sizes.size(group, window));
    // Whole groups share the work out well enough, unless one has much of it.
    const int64_t threads = launch.workers.threads();
    int64_t strips = divide_up(columns_.pieces(), strip_panels_);
    if (4 * threads * heaviest > strips * sizes.start(groups, window))
      strips = std::min(columns_.pieces(), round_up(strips, threads));
    launch.workers.run(groups * strips, [&](int64_t task, int worker) {
      const int64_t strip = task % strips;
      multiply_strip(product_of(task / strips), scratch.share(launch, worker),
                     strip * columns_.pieces() / strips, (strip + 1) * columns_.pieces() / strips);
    });
  }

  Scratch scratch;

 private:
  void multiply_strip(const GroupProduct& product, std::byte* share, int64_t first_panel,
                      int64_t end_panel) const {
    if (product.rows == 0 || (product.depth == 0 && accumulate_)) return;
    const int64_t first = columns_.start(first_panel);
    const int64_t count = std::min(columns_.start(end_panel), columns_.extent) - first;
    if (product.depth == 0) {
      for (int64_t row = 0; row < product.rows; ++row)
        product.result.from(row, first).first.fill(count, 0);
      return;
    }
    const Cut rows = Cut::evenly(product.rows, most_rows_);
    const Cut depth = Cut::evenly(product.depth, most_depth_);
    for (int64_t block = 0; block < rows.pieces(); ++block) {
      for (int64_t slice = 0; slice < depth.pieces(); ++slice) {
        const int64_t m = rows.size(block);
        const int64_t k = depth.size(slice);
        const auto panel_of_right = [&](int64_t panel) {
          return product.right.from(depth.start(slice), columns_.start(panel));
        };
        Tile tile{.a = by_->pack_left(product.left.from(rows.start(block), depth.start(slice)), m,
                                      k, left_.in(share)),
                  .scratch = spare_.in(share)};
        for (int64_t panel = first_panel; panel < end_panel; ++panel) {
          const int64_t n = columns_.size(panel);
          tile.b = by_->pack_right(panel_of_right(panel), k, n, right_.in(share));
          tile.sums =
              sums_.in(share) + (depth.pieces() > 1 ? (panel - first_panel) * tile_floats_ : 0);
          if (slice == depth.pieces() - 1) {
            tile.result = product.result.from(rows.start(block), columns_.start(panel));
            tile.adds_to_result = accumulate_;
          }
          tile.upcoming = panel + 1 < columns_.pieces()
                              ? runs_of(panel_of_right(panel + 1), k, columns_.size(panel + 1))
                              : Runs{};
          by_->multiply({m, n, k, dtype_, slice > 0}, tile);
        }
      }
    }
  }

  const Multiplier* by_ = &multiplier().for_any_form();
  Blocking blocking_;
  int64_t most_rows_, most_depth_;
  Cut columns_;
  int64_t strip_panels_, tile_floats_;
  DType dtype_;
  bool accumulate_;
  Scratch::Buffer left_, right_, sums_, spare_;
};

Strips strips_of(const kernel::GroupedMatmul& /*op*/, const Operands& operands) {
  return {operands[0], operands[2].shape[1], false};
}

Strips strips_of(const kernel::GroupedMatmulGrad& op, const Operands& operands) {
  const Shape& a = operands[0].shape;
  return {{operands[0].dtype, {a[1], a[0]}, {1, a[1]}}, operands[1].shape[1], op.accumulate};
}

}  // namespace

Routine routine(const kernel::GroupedMatmul& op, const Operands& operands) {
  return [strips = strips_of(op, operands), window = operands[0].shape[0], b = operands[1],
          operand = Dtypes(operands)](const Launch& launch) {
    const RowGroups& groups = launch.context.groups;
    const int64_t k = b.shape[1];
    const int64_t n = b.shape[2];
    strips.run(launch, b.shape[0], window, [&](int64_t group) {
      const int64_t first = groups.start(group, window);
      return GroupProduct{{operand(launch, 0) + first * k, k},
                          {operand(launch, 1) + group * b.strides[0], b.strides[1], b.strides[2]},
                          {operand(launch, 2) + first * n, n},
                          groups.size(group, window),
                          k};
    });
    const int64_t end = groups.start(b.shape[0], window);
    (operand(launch, 2) + end * n).fill((window - end) * n, 0);
  };
}

Routine routine(const kernel::GroupedMatmulGrad& op, const Operands& operands) {
  return [strips = strips_of(op, operands), window = operands[0].shape[0], c = operands[2].shape,
          operand = Dtypes(operands)](const Launch& launch) {
    const RowGroups& groups = launch.context.groups;
    const int64_t m = c[1];
    const int64_t n = c[2];
    strips.run(launch, c[0], window, [&](int64_t group) {
      const int64_t first = groups.start(group, window);
      return GroupProduct{{operand(launch, 0) + first * m, 1, m},
                          {operand(launch, 1) + first * n, n},
                          {operand(launch, 2) + group * m * n, n},
                          m,
                          groups.size(group, window)};
    });
  };
}

int64_t workspace(const kernel::GroupedMatmul& op, const Operands& operands, int threads) {
  return strips_of(op, operands).scratch.bytes(threads);
}

int64_t workspace(const kernel::GroupedMatmulGrad& op, const Operands& operands, int threads) {
  return strips_of(op, operands).scratch.bytes(threads);
}

}  // namespace ppl::cpu
