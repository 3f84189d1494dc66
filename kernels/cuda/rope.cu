// Rotary position embeddings, and their table.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cuda/access.cuh"

namespace ppl::cuda {
namespace {

// Some of the table's frequencies. They travel as a launch's argument, which needs no device
// memory.
struct Frequencies {
  static constexpr int most = 64;

  int64_t first;
  int64_t count;
  float values[most];
};

__global__ void fill_table(const __grid_constant__ Frequencies frequencies, int64_t positions,
                           int64_t half, float* table) {
  const int64_t position = thread_index() / frequencies.count;
  const int64_t i = thread_index() % frequencies.count;
  if (position >= positions) return;
  const float angle = static_cast<float>(position) * frequencies.values[i];
  // Unlike sincos, this reduces a large angle without a stack.
  double sine, cosine;
  sincospi(angle * std::numbers::inv_pi, &sine, &cosine);
  float* row = table + position * 2 * half + frequencies.first;
  row[i] = static_cast<float>(cosine);
  row[half + i] = static_cast<float>(sine);
}

struct Heads {
  int64_t batch, seq, heads, half;
  int64_t batch_stride, seq_stride, head_stride;  // Of x.
  int64_t turned_heads;                           // The others are copied.

  __host__ __device__ int64_t half_packs() const { return divide_up(half, pack_size); }
};

// A thread takes a pack from the first half of a head, and its partner from the second.
template <class P>
__global__ void __launch_bounds__(block_size)
    rotate(Heads shape, float direction, P x, const int32_t* positions, Floats table, P y) {
  const int64_t row = thread_index() / shape.half_packs();
  const int64_t column = thread_index() % shape.half_packs() * pack_size;
  const int64_t token = row / shape.heads;
  const int64_t sample = token / shape.seq;
  if (sample >= shape.batch) return;
  const int count = pack_count(column, shape.half);

  const int64_t from = sample * shape.batch_stride + token % shape.seq * shape.seq_stride +
                       row % shape.heads * shape.head_stride + column;
  const int64_t to = row * 2 * shape.half + column;
  const auto a = x.load(from, count);
  const auto b = x.load(from + shape.half, count);
  if (row % shape.heads >= shape.turned_heads) {
    y.store(to, pack_of([&](int k) { return a[k]; }), count);
    y.store(to + shape.half, pack_of([&](int k) { return b[k]; }), count);
    return;
  }

  const int64_t angles = positions[token] * (2 * shape.half) + column;
  const Pack<> cosines = table.load(angles, count);
  const Pack<> sines =
      each([&](float sine) { return sine * direction; }, table.load(angles + shape.half, count));
  y.store(to, pack_of([&](int k) { return fmaf(a[k], cosines[k], -b[k] * sines[k]); }), count);
  y.store(to + shape.half, pack_of([&](int k) { return fmaf(b[k], cosines[k], a[k] * sines[k]); }),
          count);
}

}  // namespace

Routine routine(const kernel::RopeTable& op, const Operands& operands, Alignments /*alignments*/) {
  return [op, positions = operands[0].shape[0]](const Launch& call) {
    const int64_t half = std::ssize(op.frequencies);
    for (int64_t first = 0; first < half; first += Frequencies::most) {
      Frequencies some{first, std::min(int64_t{Frequencies::most}, half - first)};
      std::copy_n(op.frequencies.begin() + first, some.count, some.values);
      launch<fill_table>(grid_for(positions * some.count), call.stream, some, positions, half,
                         operand<float>(call, 0));
    }
  };
}

Routine routine(const kernel::Rope& op, const Operands& operands, Alignments alignments) {
  const Tensor& x = operands[0];
  const Heads shape{x.shape[0],   x.shape[1],   x.shape[2],   x.shape[3] / 2,
                    x.strides[0], x.strides[1], x.strides[2], x.shape[2] - op.copied_heads};
  const Pointers at(operands, alignments);
  const bool packed = at.packed(0) && at.packed(3) && shape.half % pack_size == 0 &&
                      Space({&x, 1}).has_regular_packs();
  const Grid grid = grid_for(shape.batch * shape.seq * shape.heads * shape.half_packs());
  return [=, direction = op.inverse ? -1.F : 1.F](const Launch& call) {
    launch_either<rotate<PackedBf16>, rotate<Floats>>(packed, grid, call.stream, shape, direction,
                                                      at(call, 0), operand<int32_t>(call, 1),
                                                      at(call, 2), at(call, 3));
  };
}

}  // namespace ppl::cuda
