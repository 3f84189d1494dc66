// Kernels that sort tokens into rows by their experts, and bring the rows back.

#include "kernels/cuda/access.cuh"
#include "kernels/cuda/routines.h"
#include "kernels/cuda/rows.cuh"

namespace ppl::cuda {
namespace {

// A block for each expert, and one more for the rows that are left over. Each thread takes a
// stretch of the slots, and so learns from the threads before it where its own rows start.
__global__ void __launch_bounds__(block_size)
    group_rows(int32_t n, int32_t experts, const int32_t* choices, int32_t* places, int32_t* slots,
               int32_t* counts) {
  __shared__ int32_t lower[block_size];
  __shared__ int32_t equal[block_size];
  const auto expert = static_cast<int32_t>(blockIdx.x);
  const auto thread = static_cast<int32_t>(threadIdx.x);
  const int64_t stretch = divide_up(n, block_size);
  const auto begin = static_cast<int32_t>(std::min<int64_t>(thread * stretch, n));
  const auto end = static_cast<int32_t>(std::min<int64_t>(begin + stretch, n));
  const auto choice_of = [&](int32_t slot) {
    return choices[slot] >= 0 && choices[slot] < experts ? choices[slot] : experts;
  };

  int32_t own_lower = 0;
  int32_t own_equal = 0;
#pragma unroll 1
  for (int32_t slot = begin; slot < end; ++slot) {
    own_lower += choice_of(slot) < expert ? 1 : 0;
    own_equal += choice_of(slot) == expert ? 1 : 0;
  }
  lower[thread] = own_lower;
  equal[thread] = own_equal;
  __syncthreads();

  int32_t row = 0;
  int32_t count = 0;
#pragma unroll 1
  for (int32_t other = 0; other < block_size; ++other) {
    row += lower[other] + (other < thread ? equal[other] : 0);
    count += equal[other];
  }
  if (thread == 0 && expert < experts) counts[expert] = count;
#pragma unroll 1
  for (int32_t slot = begin; slot < end; ++slot) {
    if (choice_of(slot) != expert) continue;
    places[slot] = expert < experts ? row : -1;
    slots[row++] = expert < experts ? slot : -1;
  }
}

// Without gates, their address is null.
__global__ void __launch_bounds__(block_size)
    dispatch(Runs rows, int64_t k, Floats x, const int32_t* slots, Floats gates, Floats y) {
  const int64_t row = rows.own_run();
  if (row >= rows.count) return;
  const int64_t column = rows.own_column();
  const int count = pack_count(column, rows.length);
  Pack<> values{};
  if (const int64_t slot = slots[row]; slot >= 0 && slot < rows.count) {
    const float gate = gates.address ? gates.get(slot) : 1;
    values = each([&](float value) { return gate * value; },
                  x.load(slot / k * rows.length + column, count));
  }
  y.store(row * rows.length + column, values, count);
}

__global__ void __launch_bounds__(block_size)
    combine(Runs tokens, int64_t k, Floats rows, const int32_t* places, Floats gates, Floats y) {
  const int64_t token = tokens.own_run();
  if (token >= tokens.count) return;
  const int64_t column = tokens.own_column();
  const int count = pack_count(column, tokens.length);
  Pack<> sums{};
#pragma unroll 1
  for (int64_t slot = token * k; slot < (token + 1) * k; ++slot) {
    const int64_t place = places[slot];
    if (place < 0 || place >= tokens.count * k) continue;
    const float gate = gates.address ? gates.get(slot) : 1;
    sums = each([&](float sum, float value) { return fmaf(gate, value, sum); }, sums,
                rows.load(place * tokens.length + column, count));
  }
  y.store(token * tokens.length + column, sums, count);
}

// A warp for each slot.
__global__ void __launch_bounds__(block_size)
    gate_grad(Runs slots, int64_t k, Floats dy, Floats rows, const int32_t* places, float* dgates) {
  const int64_t slot = thread_index() / warp_size;
  const int64_t lane = thread_index() % warp_size;
  const int64_t place = slot < slots.count ? places[slot] : -1;
  const int64_t length = place >= 0 && place < slots.count ? slots.length : 0;
  float sum = 0;
#pragma unroll 1
  for (int64_t column = lane * pack_size; column < length;
       column += int64_t{warp_size} * pack_size) {
    const int count = pack_count(column, length);
    sum +=
        dot(dy.load(slot / k * length + column, count), rows.load(place * length + column, count));
  }
#pragma unroll
  for (int flip = 1; flip < warp_size; flip *= 2) sum += __shfl_xor_sync(0xffffffff, sum, flip);
  if (lane == 0 && slot < slots.count) dgates[slot] = sum;
}

}  // namespace

Routine routine(const kernel::GroupRows& /*op*/, const Operands& operands,
                Alignments /*alignments*/) {
  return [n = static_cast<int32_t>(operands[0].elements()),
          experts = static_cast<int32_t>(operands[3].elements())](const Launch& call) {
    launch<group_rows>({experts + 1, block_size}, call.stream, n, experts,
                       operand<int32_t>(call, 0), operand<int32_t>(call, 1),
                       operand<int32_t>(call, 2), operand<int32_t>(call, 3));
  };
}

Routine routine(const kernel::Dispatch& op, const Operands& operands, Alignments alignments) {
  return [op, rows = Runs{operands[1].elements(), operands[0].shape.back()},
          k = operands[1].shape.back(), at = Pointers(operands, alignments)](const Launch& call) {
    launch<dispatch>(rows.grid(), call.stream, rows, k, at(call, 0), operand<int32_t>(call, 1),
                     op.gated ? at(call, 2) : Floats{}, at(call, op.gated ? 3 : 2));
  };
}

Routine routine(const kernel::Combine& op, const Operands& operands, Alignments alignments) {
  const int64_t k = operands[1].shape.back();
  return [op, k, tokens = Runs{operands[1].elements() / k, operands[0].shape.back()},
          at = Pointers(operands, alignments)](const Launch& call) {
    launch<combine>(tokens.grid(), call.stream, tokens, k, at(call, 0), operand<int32_t>(call, 1),
                    op.gated ? at(call, 2) : Floats{}, at(call, op.gated ? 3 : 2));
  };
}

Routine routine(const kernel::GateGrad& /*op*/, const Operands& operands, Alignments alignments) {
  return [slots = Runs{operands[2].elements(), operands[0].shape.back()},
          k = operands[2].shape.back(), at = Pointers(operands, alignments)](const Launch& call) {
    launch<gate_grad>(grid_for(slots.count * warp_size), call.stream, slots, k, at(call, 0),
                      at(call, 1), operand<int32_t>(call, 2), operand<float>(call, 3));
  };
}

}  // namespace ppl::cuda
