// One kernel interprets any Map. A thread takes a pack of elements through the whole program, with
// its registers in shared memory. All threads run the same instruction, so no warp diverges.
// The commonest programs are compiled instead.

#include <algorithm>
#include <numeric>

#include "kernels/cuda/compiled_map.cuh"
#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/functions.cuh"

namespace ppl::cuda {
namespace {

using kernel::Arithmetic;
using kernel::Comparison;
using kernel::MapProgram;
using kernel::Opcode;
using kernel::Scalar;
using kernel::ScalarInstruction;

// A block's shared memory holds this many, in 48 KiB. The more registers, the fewer threads.
constexpr int block_packs = MapProgram::max_registers * warp_size;

// A program and its operands, as a kernel's parameter.
struct Code {
  ScalarInstruction instructions[MapProgram::max_instructions];
  uint8_t registers[MapProgram::max_instructions];
  int length;
  int inputs;
  int operands;
  Scalar values[max_operands];  // That each operand is loaded to, or stored from.
  Floats tensors[max_operands];
};

// Integers travel as the bits of floats.
__device__ int32_t integer_in(float x) { return static_cast<int32_t>(__float_as_uint(x)); }
__device__ float holding(int32_t x) { return __uint_as_float(static_cast<uint32_t>(x)); }

__device__ Pack<> arithmetic(Arithmetic operation, const Pack<>& as, const Pack<>& bs) {
  switch (operation) {
    case Arithmetic::add: return plus(as, bs);
    case Arithmetic::subtract: return each([](float a, float b) { return a - b; }, as, bs);
    case Arithmetic::multiply: return each([](float a, float b) { return a * b; }, as, bs);
    case Arithmetic::multiply_no_nan:
      return each([](float a, float b) { return b == 0 ? 0.F : a * b; }, as, bs);
    case Arithmetic::maximum:
      return each([](float a, float b) { return a < b || b != b ? b : a; }, as, bs);
    case Arithmetic::minimum:
      return each([](float a, float b) { return b < a || b != b ? b : a; }, as, bs);
    case Arithmetic::divide:
    case Arithmetic::floor_divide:
    case Arithmetic::modulo: break;
  }
  return each([](float a, float b) { return a / b; }, as, bs);
}

template <class T>
__device__ float compare(Comparison comparison, T a, T b) {
  const bool if_less = comparison == Comparison::less || comparison == Comparison::less_equal;
  const bool if_equal = comparison == Comparison::equal || comparison == Comparison::less_equal;
  const bool if_unequal = comparison == Comparison::not_equal;
  return holding(a == b ? if_equal : if_unequal || (if_less && a < b));
}

// Of the pack whose first element has this index.
__device__ Pack<> coordinates(Opcode opcode, int64_t rows, int64_t first) {
  int64_t row = first / rows % rows;
  int64_t column = first % rows;
  return pack_of([&](int /*k*/) {
    const int64_t own = opcode == Opcode::row ? row : column;
    if (++column == rows) {
      column = 0;
      if (++row == rows) row = 0;
    }
    return holding(static_cast<int32_t>(own));
  });
}

// One thread's pack of each value.
class Values {
 public:
  // Half a pack, so that neighbouring threads use different banks.
  using Half = Vector<float, pack_size / 2>;

  __device__ Values(const Code& code, Half* shared) : code_(code), own_(shared + threadIdx.x) {}

  __device__ Pack<> get(Scalar x) const {
    const ScalarInstruction& maker = code_.instructions[x];
    if (maker.opcode == Opcode::constant)
      return pack_of([&](int /*k*/) { return __uint_as_float(maker.word); });
    const Half low = half(x, 0);
    const Half high = half(x, 1);
    return pack_of([&](int k) { return k < Half::size ? low[k] : high[k - Half::size]; });
  }

  template <class X>
  __device__ void set(Scalar x, const X& pack) const {
    half(x, 0) = pack_of<Half::size>([&](int k) { return pack[k]; });
    half(x, 1) = pack_of<Half::size>([&](int k) { return pack[k + Half::size]; });
  }

 private:
  __device__ Half& half(Scalar x, int which) const {
    return own_[(2 * code_.registers[x] + which) * blockDim.x];
  }

  const Code& code_;
  Half* own_;
};

// The instruction's result before it is rounded, for the pack whose first element has this index.
__device__ Pack<> execute(const Code& code, const ScalarInstruction& instruction,
                          const Values& values, const DropoutFactors& dropout, int64_t first) {
  const Opcode opcode = instruction.opcode;
  const uint32_t word = instruction.word;
  if (opcode == Opcode::dropout) return dropout.of_slice(first);
  if (opcode == Opcode::row || opcode == Opcode::column) return coordinates(opcode, word, first);

  const Pack<> as = values.get(instruction.arguments[0]);
  const bool of_integers = code.instructions[instruction.arguments[0]].dtype == DType::i32;
  if (opcode == Opcode::function) return apply(static_cast<kernel::Function>(word), as);
  if (opcode == Opcode::slope) return slopes(static_cast<kernel::Function>(word), as);
  if (opcode == Opcode::convert) {
    if (of_integers == (instruction.dtype == DType::i32)) return as;
    if (of_integers) return each([](float a) { return static_cast<float>(integer_in(a)); }, as);
    return each([](float a) { return holding(kernel::to_integer(a)); }, as);
  }

  const Pack<> bs = values.get(instruction.arguments[1]);
  if (opcode == Opcode::select) {
    return each([](float a, float b, float c) { return integer_in(a) != 0 ? b : c; }, as, bs,
                values.get(instruction.arguments[2]));
  }
  if (opcode == Opcode::compare) {
    const auto comparison = static_cast<Comparison>(word);
    return each(
        [&](float a, float b) {
          return of_integers ? compare(comparison, integer_in(a), integer_in(b))
                             : compare(comparison, a, b);
        },
        as, bs);
  }
  const auto operation = static_cast<Arithmetic>(word);
  if (!of_integers) return arithmetic(operation, as, bs);
  return each(
      [&](float a, float b) {
        return holding(kernel::integer_arithmetic(operation, integer_in(a), integer_in(b)));
      },
      as, bs);
}

// Every input is loaded before any output is stored, so they may share their memory.
template <class P>
__global__ void __launch_bounds__(block_size)
    interpret(const __grid_constant__ Space space, const __grid_constant__ Code code,
              const __grid_constant__ DropoutFactors dropout) {
  __shared__ Values::Half shared[2 * block_packs];
  const int64_t index = thread_index();
  if (index >= space.packs) return;
  const int64_t row = space.axes == 1 ? 0 : index / space.row_packs;
  const int64_t column = (index - row * space.row_packs) * pack_size;
  const int count = pack_count(column, space.extents[0]);
  const auto offset_in = [&](int operand) {
    int64_t offset = column * space.strides[0][operand];
    int64_t rest = row;
#pragma unroll 1
    for (int axis = 1; axis < space.axes; ++axis) {
      const int64_t outer = axis + 1 == space.axes ? 0 : rest / space.extents[axis];
      offset += (rest - outer * space.extents[axis]) * space.strides[axis][operand];
      rest = outer;
    }
    return offset;
  };

  const Values values(code, shared);
#pragma unroll 1
  for (int next = 0; next < code.inputs; next += P::loads_in_flight) {
    decltype(P(Floats{}).load(0)) loaded[P::loads_in_flight]{};
#pragma unroll
    for (int j = 0; j < P::loads_in_flight; ++j) {
      if (const int i = next + j; i < code.inputs)
        loaded[j] = P(code.tensors[i]).load(offset_in(i), count, space.strides[0][i]);
    }
#pragma unroll
    for (int j = 0; j < P::loads_in_flight; ++j) {
      if (next + j < code.inputs) values.set(code.values[next + j], loaded[j]);
    }
  }

  const int64_t first = row * space.extents[0] + column;
#pragma unroll 1
  for (int i = 0; i < code.length; ++i) {
    const ScalarInstruction& instruction = code.instructions[i];
    if (instruction.opcode == Opcode::input || instruction.opcode == Opcode::constant) continue;
    const Pack<> result = execute(code, instruction, values, dropout, first);
    switch (instruction.dtype) {
      case DType::bf16: values.set(i, Bf16Pack<pack_size>::rounded(result)); break;
      case DType::f32:
      case DType::i32: values.set(i, result); break;
    }
  }

#pragma unroll 1
  for (int i = code.inputs; i < code.operands; ++i)
    P(code.tensors[i]).store(offset_in(i), values.get(code.values[i]), count, space.strides[0][i]);
}

Routine interpreted(const kernel::Map& op, const Operands& operands, Alignments alignments) {
  const MapProgram& program = *op.program;
  const kernel::Registers registers(program);
  Code code{};
  code.length = static_cast<int>(program.instructions.size());
  code.operands = static_cast<int>(operands.size());
  code.inputs = code.operands - static_cast<int>(program.outputs.size());
  for (int i = 0; i < code.length; ++i) {
    const ScalarInstruction& instruction = code.instructions[i] = program.instructions[i];
    code.registers[i] = registers.of_value[i];
    if (instruction.opcode == Opcode::input) code.values[instruction.word] = static_cast<Scalar>(i);
  }
  std::ranges::copy(program.outputs, code.values + code.inputs);

  const Space space(operands);
  const Pointers at(operands, alignments);
  const bool packed = at.all_packed() && space.has_regular_packs();
  const int threads = std::min(block_size, block_packs / registers.count / warp_size * warp_size);
  return [=, mask = op.mask, elements = operands.back().elements()](const Launch& call) {
    Code bound = code;
    for (int i = 0; i < code.operands; ++i) bound.tensors[i] = at(call, i);
    launch_either<interpret<PackedBf16>, interpret<Floats>>(
        packed, {divide_up(space.packs, threads), threads}, call.stream, space, bound,
        DropoutFactors(mask, elements, call.context));
  };
}

struct CopyOp {
  static constexpr int inputs = 1, outputs = 1;

  template <class X>
  __device__ Packs<1> operator()(const X& xs) const {
    return {each([](float x) { return x; }, xs)};
  }
};

struct AddOp {
  static constexpr int inputs = 2, outputs = 1;

  template <class X>
  __device__ Packs<1> operator()(const X& as, const X& bs) const {
    return {plus(as, bs)};
  }
};

struct SwigluOp {
  static constexpr int inputs = 2, outputs = 1;

  template <class X>
  __device__ Packs<1> operator()(const X& gates, const X& ups) const {
    return {each([](float gate, float up) { return gate * sigmoid(gate) * up; }, gates, ups)};
  }
};

struct SwigluGradOp {
  static constexpr int inputs = 3, outputs = 2;

  template <class X>
  __device__ Packs<2> operator()(const X& dy, const X& gate, const X& up) const {
    const Pack<> s = pack_of([&](int k) { return sigmoid(gate[k]); });
    return {pack_of([&](int k) { return dy[k] * up[k] * gated_slope(gate[k], s[k], 1); }),
            pack_of([&](int k) { return dy[k] * (gate[k] * s[k]); })};
  }
};

// The largest power of two that divides both.
int common_alignment(int alignment, uint64_t bytes) {
  return static_cast<int>(std::gcd<uint64_t>(alignment, bytes));
}

}  // namespace

Routine routine(const kernel::Map& op, const Operands& operands, Alignments alignments) {
  const auto is = [&](const kernel::Map& common) { return *op.program == *common.program; };
  if (is(kernel::copy(operands[0].dtype))) return compiled_routine<CopyOp>(operands, alignments);
  if (is(kernel::binary(Arithmetic::add))) return compiled_routine<AddOp>(operands, alignments);
  if (is(kernel::swiglu())) return compiled_routine<SwigluOp>(operands, alignments);
  if (is(kernel::swiglu_grad())) return compiled_routine<SwigluGradOp>(operands, alignments);
  return interpreted(op, operands, alignments);
}

// Each input is copied to its slice of the output.
Routine routine(const kernel::Concat& op, const Operands& operands, Alignments alignments) {
  const Tensor& y = operands.back();
  const Shape strides = dense_strides(y.shape);
  std::vector<std::pair<CompiledMap, int64_t>> slices;
  int64_t start_bytes = 0;
  for (size_t i = 0; i + 1 < operands.size(); ++i) {
    const Tensor& x = operands[i];
    const std::array aligned{alignments[i], common_alignment(alignments.back(), start_bytes)};
    slices.emplace_back(CompiledMap({x, {y.dtype, x.shape, strides}}, aligned), start_bytes);
    start_bytes += x.shape[op.axis] * strides[op.axis] * size_of(y.dtype);
  }
  return [slices](const Launch& call) {
    for (size_t i = 0; i < slices.size(); ++i) {
      const std::array addresses{call.operands[i], call.operands.back() + slices[i].second};
      slices[i].first(CopyOp{}, {addresses, nullptr, call.stream});
    }
  };
}

}  // namespace ppl::cuda
