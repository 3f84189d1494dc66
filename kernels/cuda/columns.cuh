#pragma once

// Kernels that add rows together.
//
// Terms says what is added. Its load(row, offset, count) fetches all that one pack of terms needs,
// and its add(sums, loaded) returns the sums with those terms.

#include <algorithm>

#include "kernels/cuda/access.cuh"

namespace ppl::cuda {

// Into y [outer, groups, inner].
template <template <class> class Terms, class P, class... Arguments>
__global__ void __launch_bounds__(block_size)
    sum_columns(Columns columns, Floats y, bool accumulate, Arguments... arguments) {
  const Terms<P> terms{arguments...};
  const int width = block_size / columns.layers;
  const int layer = static_cast<int>(threadIdx.x) / width;
  const int64_t group = blockIdx.x / columns.bands;
  const int64_t pack = blockIdx.x % columns.bands * width + threadIdx.x % width;
  const int64_t slab = pack / columns.row_packs;
  const int64_t column = pack % columns.row_packs * pack_size;
  const int count = pack_count(column, columns.inner);
  const bool spare = slab >= columns.outer;

  const int64_t begin = slab * columns.n + group * columns.group_rows;
  const int64_t end = spare ? 0 : std::min(begin + columns.group_rows, (slab + 1) * columns.n);
  Pack<> sums{};
#pragma unroll 1
  for (int64_t first = begin + layer; first < end; first += columns.layers * P::loads_in_flight) {
    decltype(terms.load(0, 0, 0)) loaded[P::loads_in_flight]{};
#pragma unroll
    for (int j = 0; j < P::loads_in_flight; ++j) {
      const int64_t row = first + j * columns.layers;
      if (row < end) loaded[j] = terms.load(row, row * columns.inner + column, count);
    }
#pragma unroll
    for (int j = 0; j < P::loads_in_flight; ++j) {
      if (first + j * columns.layers < end) sums = terms.add(sums, loaded[j]);
    }
  }

  __shared__ Pack<> of_thread[block_size];
  if (columns.layers > 1) {
    of_thread[threadIdx.x] = sums;
    __syncthreads();
  }
  if (spare || layer > 0) return;
#pragma unroll 4
  for (int other = 1; other < columns.layers; ++other) {
    sums = plus(sums, of_thread[other * width + threadIdx.x]);
  }
  const int64_t offset = (slab * columns.groups + group) * columns.inner + column;
  if (accumulate) sums = plus(y.load(offset, count), sums);
  y.store(offset, sums, count);
}

// Adds up the groups' sums.
void sum_groups(const Columns& columns, Floats group_sums, Floats y, bool accumulate,
                cudaStream_t stream);

// Into y [outer, inner]. `scratch` has the columns' group_sums_bytes(), and `packed` says whether
// the tensors among the arguments of Terms begin as PackedBf16 needs.
template <template <class> class Terms, class... Arguments>
void launch_column_sums(const Columns& columns, bool packed, Floats y, bool accumulate,
                        std::byte* scratch, cudaStream_t stream, const Arguments&... arguments) {
  const bool direct = columns.groups == 1;
  launch_either<sum_columns<Terms, PackedBf16, Arguments...>,
                sum_columns<Terms, Floats, Arguments...>>(
      packed && columns.inner % pack_size == 0, {columns.bands * columns.groups, block_size},
      stream, columns, direct ? y : Floats{scratch}, direct && accumulate, arguments...);
  if (!direct) sum_groups(columns, {scratch}, y, accumulate, stream);
}

}  // namespace ppl::cuda
