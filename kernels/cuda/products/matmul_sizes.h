#pragma once

#include <optional>

#include "kernels/cuda/products/places.h"
#include "kernels/cuda/products/workspace.h"

namespace ppl::cuda::products {

// How a Matmul is computed, as far as its shapes and strides decide.
//
// A bf16 matrix whose lines are not 16 bytes apart, such as logits over 50,257 words, is out of
// reach of the fast kernels. Such a product is cut into tiles, and the odd matrix passes through
// the workspace a tile at a time.
struct MatmulSizes {
  MatmulSizes(const Kernel& kernel, const Budget& budget);

  int64_t m, n, k;
  Matrix a, b, c;                                         // The first of each operand's batch.
  std::optional<Matrix> tile_of_a, tile_of_b, tile_of_c;  // In the workspace, for those staged.
  BlasScratch scratch;
  int64_t bytes = 0;

  bool is_staged() const { return tile_of_a || tile_of_b || tile_of_c; }
};

// The tiles along an axis. All sizes are multiples of 8 but for a last one, of less than 8.
std::vector<Range> cut_into_tiles(int64_t extent, const Budget& budget);

// The last two axes of an operand.
Matrix matrix_of(const Kernel& kernel, int operand);

inline bool is_grouped(const Kernel& kernel) {
  return std::holds_alternative<kernel::GroupedMatmul>(kernel.operation) ||
         std::holds_alternative<kernel::GroupedMatmulGrad>(kernel.operation);
}

// A grouped product splits no sum, and so needs no more, whatever its size.
inline constexpr BlasScratch grouped_scratch{.bytes = 1 << 16};

}  // namespace ppl::cuda::products
