#pragma once

// Element-wise kernels that are compiled for one program, over strided operands.
//
// An Op has the constants `inputs` and `outputs`. It is called with a pack of each input, and
// returns Packs: one for each output.

#include <utility>

#include "kernels/cuda/access.cuh"

namespace ppl::cuda {

template <int n>
using Packs = Vector<Pack<>, n>;

template <class Op>
struct MapOperands {
  static constexpr int count = Op::inputs + Op::outputs;
  Floats tensors[count];
};

template <class P, class Op, int... input>
__global__ void __launch_bounds__(block_size)
    map_packs(const __grid_constant__ Space space, Op op, MapOperands<Op> operands) {
  constexpr int tensors = MapOperands<Op>::count;
  const int64_t index = thread_index();
  if (index >= space.packs) return;

  // The outermost axis takes what is left, so a dense tensor needs no division.
  int64_t rest = space.axes == 1 ? 0 : index / space.row_packs;
  const int64_t first = (index - rest * space.row_packs) * pack_size;
  const int count = pack_count(first, space.extents[0]);
  int64_t offsets[tensors];
#pragma unroll
  for (int i = 0; i < tensors; ++i) offsets[i] = first * space.strides[0][i];
#pragma unroll 1
  for (int axis = 1; axis < space.axes; ++axis) {
    const int64_t outer = axis + 1 == space.axes ? 0 : rest / space.extents[axis];
    const int64_t position = rest - outer * space.extents[axis];
#pragma unroll
    for (int i = 0; i < tensors; ++i) offsets[i] += position * space.strides[axis][i];
    rest = outer;
  }

  const Packs<Op::outputs> outputs =
      op(P(operands.tensors[input]).load(offsets[input], count, space.strides[0][input])...);
#pragma unroll
  for (int i = Op::inputs; i < tensors; ++i) {
    P(operands.tensors[i]).store(offsets[i], outputs[i - Op::inputs], count, space.strides[0][i]);
  }
}

// Launches Ops over operands of fixed layouts.
class CompiledMap {
 public:
  CompiledMap(const Operands& operands, Alignments alignments)
      : space_(operands),
        pointers_(operands, alignments),
        packed_(pointers_.all_packed() && space_.has_regular_packs()) {}

  template <class Op>
  void operator()(const Op& op, const Launch& call) const {
    run(op, call, std::make_integer_sequence<int, Op::inputs>());
  }

 private:
  template <class Op, int... input>
  void run(const Op& op, const Launch& call, std::integer_sequence<int, input...>) const {
    MapOperands<Op> operands;
    for (int i = 0; i < operands.count; ++i) operands.tensors[i] = pointers_(call, i);
    launch_either<map_packs<PackedBf16, Op, input...>, map_packs<Floats, Op, input...>>(
        packed_, grid_for(space_.packs), call.stream, space_, op, operands);
  }

  Space space_;
  Pointers pointers_;
  bool packed_;
};

template <class Op>
Routine compiled_routine(const Operands& operands, Alignments alignments) {
  return [map = CompiledMap(operands, alignments)](const Launch& call) { map(Op{}, call); };
}

}  // namespace ppl::cuda
