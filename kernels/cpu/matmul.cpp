// A product is cut by its shape into tiles: a block of a's rows times a panel of b's columns, one
// slice of the depth at a time. The Multiplier says how large they are, and packs their operands.
//
// A task is a strip of neighbouring tiles. How tiles are grouped into strips changes no arithmetic,
// so that alone may follow the number of threads.

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cpu/core.h"
#include "kernels/cpu/one_row.h"
#include "kernels/cpu/products/strip.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

namespace ppl::cpu {
namespace {

int64_t from_end(const Shape& axes, size_t place) { return axes[axes.size() - place]; }

// A range of a product's columns is cut into the very tiles that it has in the whole.
Cut cut_columns(const kernel::Matmul& op, int64_t columns, const Blocking& blocking) {
  const int64_t longest = op.whole_columns > 0 ? kernel::Matmul::range_columns : blocking.columns;
  return {columns, std::min(columns, longest)};
}

// The tiles and buffers of a product: arithmetic on its shapes.
struct Tiling {
  Tiling(const kernel::Matmul& op, const Operands& operands)
      : blocking(by.blocking(operands[0])),
        rows(Cut::evenly(from_end(operands.back().shape, 2), blocking.rows)),
        columns(cut_columns(op, operands[1].shape.back(), blocking)),
        depth(Cut::evenly(operands[0].shape.back(), blocking.depth)),
        batches(operands.back().elements() / (rows.extent * columns.extent)),
        strip_panels(depth.pieces() == 1
                         ? columns.pieces()
                         : std::min(columns.pieces(), strip_columns / columns.length)),
        dtype(product_dtype(operands[0].dtype)),
        buffers(take_buffers()) {}

  StripBuffers take_buffers() {
    const int64_t tile_floats = round_up(rows.length * columns.length, 16);
    const bool sliced = depth.pieces() > 1;
    return {
        tile_floats,
        scratch.take(blocking.packs_left ? by.left_elements(rows.length, depth.length) : 0, dtype),
        scratch.take(by.right_elements(depth.length, columns.length), dtype),
        scratch.take(tile_floats * (sliced ? strip_panels : 1)),
        scratch.take(
            by.scratch_floats(depth.length * columns.length, sliced ? tile_floats : 0, dtype))};
  }

  const Multiplier& by = multiplier();
  Blocking blocking;
  Cut rows, columns, depth;
  int64_t batches;
  int64_t strip_panels;  // At most.
  DType dtype;
  Scratch scratch;
  StripBuffers buffers;
};

class TiledMatmul : Tiling {
 public:
  TiledMatmul(const kernel::Matmul& op, const Operands& operands)
      : Tiling(op, operands), operands_(operands), op_(op) {
    for (const int64_t block : {int64_t{0}, rows.pieces() - 1}) {
      for (const int64_t panel : {int64_t{0}, columns.pieces() - 1}) {
        for (int64_t slice = 0; slice < depth.pieces(); ++slice) {
          products_[form_of(block, panel, slice)] = by.prepare(
              {rows.size(block), columns.size(panel), depth.size(slice), dtype, slice > 0});
        }
      }
    }
  }

  void operator()(const Launch& launch) const {
    const int64_t blocks = batches * rows.pieces();
    const bool shared =
        static_cast<double>(operands_.back().elements()) * static_cast<double>(depth.extent) >=
        shared_multiplications;
    const int64_t strips = count_strips(blocks, shared ? launch.workers.threads() : 1);
    const auto task = [&](int64_t index, int worker) {
      const int64_t block = index / strips;
      const int64_t strip = index % strips;
      multiply(launch, scratch.share(launch, worker), block / rows.pieces(), block % rows.pieces(),
               strip * columns.pieces() / strips, (strip + 1) * columns.pieces() / strips);
    };
    if (shared) {
      launch.workers.run(blocks * strips, task);
    } else {
      for (int64_t index = 0; index < blocks * strips; ++index) task(index, 0);
    }
  }

 private:
  // Only the last piece of an axis has a size of its own, and only the first slice overwrites.
  size_t form_of(int64_t block, int64_t panel, int64_t slice) const {
    return (block == rows.pieces() - 1 ? 1 : 0) | (panel == columns.pieces() - 1 ? 2 : 0) |
           (slice == depth.pieces() - 1 ? 4 : 0) | (slice > 0 ? 8 : 0);
  }

  // The fewest strips to a block that keep all the threads busy to the end.
  int64_t count_strips(int64_t blocks, int64_t threads) const {
    const int64_t fewest = divide_up(columns.pieces(), strip_panels);
    if (blocks * fewest >= 8 * threads) return fewest;
    return std::min(columns.pieces(), round_up(fewest, threads / std::gcd(blocks, threads)));
  }

  Matrix matrix(const Launch& launch, size_t operand, int64_t batch) const {
    const Tensor& tensor = operands_[operand];
    Pointer first{launch.operands[operand], tensor.dtype};
    for (size_t axis = tensor.shape.size() - 2; axis-- > 0; batch /= tensor.shape[axis]) {
      first = first + batch % tensor.shape[axis] * tensor.strides[axis];
    }
    return {first, from_end(tensor.strides, 2), from_end(tensor.strides, 1)};
  }

  void multiply(const Launch& launch, std::byte* share, int64_t batch, int64_t block,
                int64_t first_panel, int64_t end_panel) const {
    const auto block_of = [&](size_t operand) {
      return matrix(launch, operand, batch).from(rows.start(block), 0);
    };
    const bool has_epilogue = op_.epilogue != kernel::Epilogue::none;
    const Strip strip{.left = block_of(0),
                      .right = matrix(launch, 1, batch),
                      .result = has_epilogue ? Matrix{} : block_of(operands_.size() - 1),
                      .adds_to_result = op_.accumulate,
                      .rows = rows.size(block),
                      .depth = depth,
                      .columns = columns,
                      .first_panel = first_panel,
                      .end_panel = end_panel};
    multiply_strip(
        by, strip, buffers, share,
        [&](int64_t panel, int64_t slice) { return products_[form_of(block, panel, slice)]; },
        [&](int64_t panel, Pointer sums) { finish(launch, sums, block, panel); });
  }

  // Takes a tile's sums through the epilogue, while they are in the cache.
  void finish(const Launch& launch, Pointer sums, int64_t block, int64_t panel) const {
    const Pointer input{launch.operands[2], operands_[2].dtype};
    const Pointer result{launch.operands[3], operands_[3].dtype};
    const int64_t n = columns.size(panel);
    for (int64_t row = 0; row < rows.size(block); ++row, sums = sums + n) {
      const int64_t at = (rows.start(block) + row) * columns.extent + columns.start(panel);
      if (op_.epilogue == kernel::Epilogue::bias) {
        loops_->binary(kernel::Arithmetic::add, sums, input + columns.start(panel), result + at, n);
      } else {
        gelu_grad_(std::array{sums, input + at, result + at}.data(), n);
      }
    }
  }

  Operands operands_;
  kernel::Matmul op_;
  const ElementLoops* loops_ = &element_loops();
  ElementLoops::ProgramLoop gelu_grad_ =
      loops_->find_loop(*kernel::unary_grad(kernel::Function::gelu_tanh).program);
  std::array<Product, 16> products_;
};

}  // namespace

Routine routine(const kernel::Matmul& op, const Operands& operands) {
  if (has_one_row(op, operands)) return one_row_routine(op, operands);
  return TiledMatmul(op, operands);
}

int64_t workspace(const kernel::Matmul& op, const Operands& operands, int threads) {
  if (has_one_row(op, operands)) return one_row_workspace(operands, threads);
  return Tiling(op, operands).scratch.bytes(threads);
}

}  // namespace ppl::cpu
