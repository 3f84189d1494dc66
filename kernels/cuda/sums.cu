// Sums along an axis and over ranks, and the gradient's norm.

#include <algorithm>
#include <cmath>

#include "kernels/cuda/rows.cuh"
#include "kernels/optimizer.h"

namespace ppl::cuda {
namespace {

// Into y [outer, groups, inner].
template <class P>
__global__ void __launch_bounds__(block_size)
    sum_columns(Columns columns, P x, Floats y, bool accumulate) {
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
    decltype(x.load(0)) loaded[P::loads_in_flight]{};
#pragma unroll
    for (int j = 0; j < P::loads_in_flight; ++j) {
      const int64_t row = first + j * columns.layers;
      if (row < end) loaded[j] = x.load(row * columns.inner + column, count);
    }
#pragma unroll
    for (int j = 0; j < P::loads_in_flight; ++j) {
      if (first + j * columns.layers < end) sums = plus(sums, loaded[j]);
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

// Into y [outer, inner]. `scratch` has the columns' group_sums_bytes().
void launch_column_sums(const Columns& columns, bool packed, Floats x, Floats y, bool accumulate,
                        std::byte* scratch, cudaStream_t stream) {
  const bool direct = columns.groups == 1;
  launch_either<sum_columns<PackedBf16>, sum_columns<Floats>>(
      packed && columns.inner % pack_size == 0, {columns.bands * columns.groups, block_size},
      stream, columns, x, direct ? y : Floats{scratch}, direct && accumulate);
  if (!direct)
    launch_column_sums(columns.of_groups(), false, {scratch}, y, accumulate, nullptr, stream);
}

// Where the sums of rows go.
struct Totals {
  Floats y;
  bool accumulate;

  __device__ void put(int64_t row, double total) const {
    const float rounded = static_cast<float>(total);
    y.set(row, accumulate ? y.get(row) + rounded : rounded);
  }
};

// A pack is added up in fp32, and all else in fp64.
__global__ void __launch_bounds__(block_size)
    sum_segments(Rows rows, Floats x, double* segment_sums, Totals totals) {
  const Team team(rows);
  double sum = 0;
  team.walk([&](int64_t /*i*/, const auto& xs) { sum += sum_of(xs); }, x);
  sum = team.sum(sum);
  if (!team.is_leader()) return;
  if (rows.segments == 1) {
    totals.put(team.index(), sum);
  } else {
    segment_sums[team.index()] = sum;
  }
}

// `rows` are those of the segments' sums.
__global__ void __launch_bounds__(block_size)
    join_segments(Rows rows, const double* segment_sums, Totals totals) {
  const Team team(rows);
  const int64_t length = team.is_spare() ? 0 : rows.length;
  double sum = 0;
  for (int64_t i = threadIdx.x % rows.team_size; i < length; i += rows.team_size) {
    sum += segment_sums[team.begin() + i];
  }
  sum = team.sum(sum);
  if (team.is_leader()) totals.put(team.index(), sum);
}

// There is a square for each weight: a few hundred.
__global__ void gradient_norm(double clip_norm, const float* squares, int64_t n,
                              const float* losses, int64_t m, float* norm, float* scale) {
  if (threadIdx.x > 0) return;
  double sum = 0;
#pragma unroll 16
  for (int64_t i = 0; i < n; ++i) sum += squares[i];
  *norm = static_cast<float>(sqrt(sum));
  *scale = clipping_scale(clip_norm, *norm, losses, m);
}

// The first part is the start, since adding it to 0 would turn -0 into 0.
__global__ void __launch_bounds__(block_size)
    add_parts(Floats terms, int parts, int64_t length, Floats to) {
  const int64_t i = thread_index() * pack_size;
  if (i >= length) return;
  const int count = pack_count(i, length);
  Pack<> sums = terms.load(i, count);
#pragma unroll 1
  for (int part = 1; part < parts; ++part) sums = plus(sums, terms.load(part * length + i, count));
  to.store(i, sums, count);
}

Routine row_sums(const Rows& rows, const Pointers& at, bool accumulate) {
  const Rows joined = Rows::whole(Tensor::dense(DType::f32, {rows.count, rows.segments}));
  return [=](const Launch& call) {
    auto* segment_sums = reinterpret_cast<double*>(call.workspace);
    const Totals totals{at(call, 1), accumulate};
    launch<sum_segments>(grid_for(rows), call.stream, rows, at(call, 0), segment_sums, totals);
    if (rows.segments == 1) return;
    launch<join_segments>(grid_for(joined), call.stream, joined, segment_sums, totals);
  };
}

}  // namespace

void sum_parts(cudaStream_t stream, std::byte* to, const std::byte* terms, int parts, int64_t count,
               DType dtype) {
  if (count == 0) return;
  launch<add_parts>(grid_for(divide_up(count, pack_size)), stream,
                    Floats{const_cast<std::byte*>(terms), dtype}, parts, count, Floats{to, dtype});
}

Routine routine(const kernel::Sum& op, const Operands& operands, Alignments alignments) {
  const Shape& shape = operands[0].shape;
  const Pointers at(operands, alignments);
  if (shape[2] == 1) return row_sums(Rows::segmented(shape[0], shape[1]), at, op.accumulate);
  return [op, at, columns = Columns::grouped(shape[0], shape[1], shape[2])](const Launch& call) {
    launch_column_sums(columns, at.packed(0), at(call, 0), at(call, 1), op.accumulate,
                       call.workspace, call.stream);
  };
}

Routine routine(const kernel::GradientNorm& op, const Operands& operands,
                Alignments /*alignments*/) {
  return [op, n = operands[0].elements(), m = operands[1].elements()](const Launch& call) {
    launch<gradient_norm>({1, warp_size}, call.stream, op.clip_norm, operand<float>(call, 0), n,
                          operand<float>(call, 1), m, operand<float>(call, 2),
                          operand<float>(call, 3));
  };
}

}  // namespace ppl::cuda
