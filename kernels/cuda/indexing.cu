// Kernels that find indices, or that follow them.

#include "kernels/cuda/rows.cuh"
#include "kernels/map.h"
#include "kernels/ranking.h"

namespace ppl::cuda {
namespace {

// Each pass over the row finds the best element of those that are worse than the last.
__global__ void __launch_bounds__(block_size)
    top_k(Rows rows, int64_t k, bool largest, Floats x, int32_t* indices) {
  const Team team(rows);
  uint64_t last = 0;
#pragma unroll 1
  for (int64_t place = 0; place < k; ++place) {
    uint64_t best = 0;
    team.walk(
        [&]<class X>(int64_t offset, const X& xs) {
#pragma unroll
          for (int j = 0; j < X::size; ++j) {
            const uint64_t key = ranking_key(__float_as_uint(xs[j]), x.dtype != DType::i32, largest,
                                             offset + j - team.begin());
            if (key > best && (place == 0 || key < last)) best = key;
          }
        },
        x);
    last = team.max(best);
    if (team.is_leader()) indices[team.index() * k + place] = index_in(last);
  }
}

// x is [outer, n, inner], and the indices are [outer, m, inner].
struct Slabs {
  int64_t outer, n, m, inner;
};

// A thread for each index.
__global__ void __launch_bounds__(block_size)
    take(Slabs size, Floats x, const int32_t* indices, Floats y) {
  const int64_t i = thread_index();
  const int64_t slab = i / (size.m * size.inner);
  if (slab >= size.outer) return;
  const int64_t index = indices[i];
  const bool inside = index >= 0 && index < size.n;
  y.set(i, inside ? x.get((slab * size.n + index) * size.inner + i % size.inner) : 0.F);
}

// A thread for each column of each slab, which gives each sum one order. dx starts as zeros.
__global__ void __launch_bounds__(block_size)
    add_taken(Slabs size, Floats dy, const int32_t* indices, float* dx) {
  const int64_t slab = thread_index() / size.inner;
  const int64_t column = thread_index() % size.inner;
  if (slab >= size.outer) return;
#pragma unroll 1
  for (int64_t row = slab * size.m; row < (slab + 1) * size.m; ++row) {
    const int64_t i = row * size.inner + column;
    if (const int64_t index = indices[i]; index >= 0 && index < size.n)
      dx[(slab * size.n + index) * size.inner + column] += dy.get(i);
  }
}

Slabs slabs_of(const Tensor& x, const Tensor& indices, int axis) {
  const Shape folded = folded_at(x.shape, axis);
  return {folded[0], folded[1], indices.shape[axis], folded[2]};
}

}  // namespace

Routine routine(const kernel::TopK& op, const Operands& operands, Alignments alignments) {
  return [op, rows = Rows::whole(operands[0]), k = operands[1].shape.back(),
          at = Pointers(operands, alignments)](const Launch& call) {
    launch<top_k>(grid_for(rows), call.stream, rows, k, op.largest, at(call, 0),
                  operand<int32_t>(call, 1));
  };
}

Routine routine(const kernel::Take& op, const Operands& operands, Alignments alignments) {
  return
      [size = slabs_of(operands[0], operands[1], op.axis), grid = grid_for(operands[1].elements()),
       at = Pointers(operands, alignments)](const Launch& call) {
        launch<take>(grid, call.stream, size, at(call, 0), operand<int32_t>(call, 1), at(call, 2));
      };
}

Routine routine(const kernel::TakeGrad& op, const Operands& operands, Alignments alignments) {
  return [size = slabs_of(operands[2], operands[1], op.axis), at = Pointers(operands, alignments),
          clear = routine(kernel::fill(0), {operands[2]}, alignments.last(1))](const Launch& call) {
    clear({call.operands.last(1), nullptr, call.stream});
    launch<add_taken>(grid_for(size.outer * size.inner), call.stream, size, at(call, 0),
                      operand<int32_t>(call, 1), operand<float>(call, 2));
  };
}

}  // namespace ppl::cuda
