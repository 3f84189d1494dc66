// A product for each group of rows. Each is cut into tiles by its own shape, as in matmul.cpp, and
// a task is a strip of one group's columns.

#include <algorithm>

#include "kernels/cpu/core.h"
#include "kernels/cpu/products/strip.h"
#include "kernels/cpu/routines.h"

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
        dtype_(product_dtype(left.dtype)),
        accumulate_(accumulate),
        buffers_(take_buffers(left.shape[1] > most_depth_)) {}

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
      multiply(product_of(task / strips), scratch.share(launch, worker),
               strip * columns_.pieces() / strips, (strip + 1) * columns_.pieces() / strips);
    });
  }

  Scratch scratch;

 private:
  StripBuffers take_buffers(bool sliced) {
    const int64_t tile_floats = round_up(most_rows_, piece_unit) * columns_.length;
    const int64_t right_elements = by_->right_elements(most_depth_, columns_.length);
    return {tile_floats, scratch.take(by_->left_elements(most_rows_, most_depth_), dtype_),
            scratch.take(right_elements, dtype_),
            scratch.take(tile_floats * (sliced ? strip_panels_ : 1)),
            scratch.take(by_->scratch_floats(right_elements, tile_floats, dtype_))};
  }

  void multiply(const GroupProduct& product, std::byte* share, int64_t first_panel,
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
      const Strip strip{.left = product.left.from(rows.start(block), 0),
                        .right = product.right,
                        .result = product.result.from(rows.start(block), 0),
                        .adds_to_result = accumulate_,
                        .rows = rows.size(block),
                        .depth = depth,
                        .columns = columns_,
                        .first_panel = first_panel,
                        .end_panel = end_panel};
      const auto product_of = [&](int64_t panel, int64_t slice) {
        return by_->prepare(
            {strip.rows, columns_.size(panel), depth.size(slice), dtype_, slice > 0});
      };
      multiply_strip(*by_, strip, buffers_, share, product_of, [](int64_t, Pointer) {});
    }
  }

  const Multiplier* by_ = &multiplier().for_any_form();
  Blocking blocking_;
  int64_t most_rows_, most_depth_;
  Cut columns_;
  int64_t strip_panels_;
  DType dtype_;
  bool accumulate_;
  StripBuffers buffers_;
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
