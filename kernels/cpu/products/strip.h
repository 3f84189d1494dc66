#pragma once

// A strip is a block of a's rows times neighbouring panels of b's columns. It is multiplied one
// slice of the depth at a time, so that its tiles share each packing of a.

#include "kernels/cpu/products/cut.h"

namespace ppl::cpu {

struct Strip {
  Matrix left;    // From the block's first row.
  Matrix right;   // Whole.
  Matrix result;  // From the block's first row. Without one, the sums are left for `finish`.
  bool adds_to_result;
  int64_t rows;
  Cut depth, columns;
  int64_t first_panel, end_panel;
};

// A worker's buffers for one strip. With several slices, each panel has `tile_floats` of `sums`.
struct StripBuffers {
  int64_t tile_floats;
  Scratch::Buffer left, right, sums, spare;
};

// `product_of(panel, slice)` gives a tile's Product. `finish(panel, sums)` follows its last slice.
void multiply_strip(const Multiplier& by, const Strip& strip, const StripBuffers& buffers,
                    std::byte* share, const auto& product_of, const auto& finish) {
  const Cut &depth = strip.depth, &columns = strip.columns;
  const int64_t slices = depth.pieces();
  const int64_t sums_stride = slices > 1 ? buffers.tile_floats : 0;
  for (int64_t slice = 0; slice < slices; ++slice) {
    const int64_t k = depth.size(slice);
    const bool is_last = slice == slices - 1;
    const auto panel_of_right = [&](int64_t panel) {
      return strip.right.from(depth.start(slice), columns.start(panel));
    };
    Tile tile{.a = by.pack_left(strip.left.from(0, depth.start(slice)), strip.rows, k,
                                buffers.left.in(share)),
              .scratch = buffers.spare.in(share)};
    for (int64_t panel = strip.first_panel; panel < strip.end_panel; ++panel) {
      tile.b =
          by.pack_right(panel_of_right(panel), k, columns.size(panel), buffers.right.in(share));
      tile.sums = buffers.sums.in(share) + (panel - strip.first_panel) * sums_stride;
      if (is_last && strip.result.first) {
        tile.result = strip.result.from(0, columns.start(panel));
        tile.adds_to_result = strip.adds_to_result;
      }
      tile.upcoming = panel + 1 < columns.pieces()
                          ? runs_of(panel_of_right(panel + 1), k, columns.size(panel + 1))
                          : Runs{};
      product_of(panel, slice)(tile);
      if (is_last && !strip.result.first) finish(panel, tile.sums);
    }
  }
}

}  // namespace ppl::cpu
