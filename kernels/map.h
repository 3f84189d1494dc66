#pragma once

// The program of a kernel::Map: a list of scalar instructions, each of which makes one value from
// earlier ones. It has no branches, so a device may run each instruction over many elements at
// once.

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/kernel.h"

namespace ppl::kernel {

// `multiply_no_nan` gives 0 where b is 0, even if a is not finite. `maximum` and `minimum` keep a
// NaN. `divide` and `multiply_no_nan` take floats. `floor_divide` and `modulo` take integers, round
// as in Python, and give 0 unless b is positive. Integers wrap around.
enum class Arithmetic : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  multiply_no_nan,
  maximum,
  minimum,
  floor_divide,
  modulo,
};

constexpr int32_t integer_arithmetic(Arithmetic operation, int32_t a, int32_t b) {
  const auto x = static_cast<uint32_t>(a);
  const auto y = static_cast<uint32_t>(b);
  switch (operation) {
    case Arithmetic::add: return static_cast<int32_t>(x + y);
    case Arithmetic::subtract: return static_cast<int32_t>(x - y);
    case Arithmetic::multiply:
    case Arithmetic::multiply_no_nan: return static_cast<int32_t>(x * y);
    case Arithmetic::maximum: return a < b ? b : a;
    case Arithmetic::minimum: return b < a ? b : a;
    case Arithmetic::modulo: return b > 0 ? a % b + (a % b < 0 ? b : 0) : 0;
    case Arithmetic::divide:
    case Arithmetic::floor_divide: break;
  }
  return b > 0 ? a / b - (a % b < 0 ? 1 : 0) : 0;
}

// Rounds towards 0 and saturates. A NaN gives 0.
constexpr int32_t to_integer(float x) {
  if (x >= 0x1p31F) return std::numeric_limits<int32_t>::max();
  if (x >= -0x1p31F) return static_cast<int32_t>(x);
  return x < 0 ? std::numeric_limits<int32_t>::min() : 0;
}

// Only `not_equal` holds for a NaN.
enum class Comparison : uint8_t { less, less_equal, equal, not_equal };

enum class Function : uint8_t { exp, log, sqrt, rsqrt, tanh, sigmoid, relu, silu, gelu, gelu_tanh };

// What each computes from its `word`, and from its arguments a, b and c.
enum class Opcode : uint8_t {
  input,     // The element of the input with that number.
  constant,  // The bits of an fp32 or an int32.
  // In row-major order the elements fill square matrices of that many rows. These give the
  // element's row and column in its matrix, as integers.
  row,
  column,
  dropout,     // What the Map's mask multiplies the element by.
  convert,     // a, in the instruction's dtype.
  function,    // That Function of a.
  slope,       // Its derivative at a.
  arithmetic,  // That Arithmetic of a and b, which are both floats or both integers.
  compare,     // The integer 1 if that Comparison holds between two such, and otherwise 0.
  select,      // b if the integer a is not 0, and otherwise c.
};

constexpr int count_arguments(Opcode opcode) {
  switch (opcode) {
    case Opcode::input:
    case Opcode::constant:
    case Opcode::row:
    case Opcode::column:
    case Opcode::dropout: return 0;
    case Opcode::convert:
    case Opcode::function:
    case Opcode::slope: return 1;
    case Opcode::arithmetic:
    case Opcode::compare: return 2;
    case Opcode::select: break;
  }
  return 3;
}

// A value of a program: the index of the instruction that makes it.
using Scalar = uint8_t;

struct ScalarInstruction {
  Opcode opcode = Opcode::constant;
  // Of the result. A float is computed in fp32 and then rounded to this, so a fused program can
  // round where its parts stored. An `input` in fp32 takes an operand of any floating dtype.
  DType dtype = DType::f32;
  std::array<Scalar, 3> arguments{};
  uint32_t word = 0;

  bool operator==(const ScalarInstruction&) const = default;
};

struct MapProgram {
  static constexpr size_t max_instructions = 64;
  // No program needs more: after p instructions at most p values are live, and the rest of the
  // program uses up at most two more than it makes in each.
  static constexpr int max_registers = 48;

  std::vector<ScalarInstruction> instructions;
  // Each is made by an instruction that has arguments, and is rounded as its operand stores it.
  std::vector<Scalar> outputs;

  bool operator==(const MapProgram&) const = default;

  bool has(Opcode opcode) const;
};

// Where the values of a program wait for their readers. Inputs hold theirs from the start, outputs
// to the end, and constants have none. No result shares a register with its own arguments.
struct Registers {
  explicit Registers(const MapProgram& program);

  std::array<uint8_t, MapProgram::max_instructions> of_value{};
  int count = 0;
};

// Writes a program. Results are fp32 or int32, as their arguments are, until they are converted.
class MapBuilder {
 public:
  Scalar input(DType dtype = DType::f32);  // The next one.
  Scalar constant(double value, DType dtype = DType::f32);
  Scalar row(int64_t rows) { return add({Opcode::row, DType::i32, {}, word_of(rows)}); }
  Scalar column(int64_t rows) { return add({Opcode::column, DType::i32, {}, word_of(rows)}); }
  Scalar dropout() { return add({Opcode::dropout}); }
  Scalar convert(Scalar x, DType dtype);  // Adds nothing if x has that dtype.
  Scalar apply(Function f, Scalar x) {
    return add({Opcode::function, DType::f32, {x}, word_of(f)});
  }
  Scalar slope(Function f, Scalar x) { return add({Opcode::slope, DType::f32, {x}, word_of(f)}); }
  Scalar arithmetic(Arithmetic operation, Scalar a, Scalar b);
  Scalar compare(Comparison comparison, Scalar a, Scalar b) {
    return add({Opcode::compare, DType::i32, {a, b}, word_of(comparison)});
  }
  Scalar select(Scalar condition, Scalar a, Scalar b) {
    return add({Opcode::select, unrounded(a), {condition, a, b}});
  }

  Scalar add(const ScalarInstruction& instruction);

  Map finish(std::vector<Scalar> outputs, const Mask& mask = {});

 private:
  static uint32_t word_of(auto value) { return static_cast<uint32_t>(value); }
  DType unrounded(Scalar x) const;

  MapProgram program_;
  uint32_t inputs_ = 0;
};

// The common programs. A device may recognize one, and run a loop that was written for it and gives
// the same bits. Where one takes a dtype, any floating dtype stands for them all.

Map fill(double value, DType dtype = DType::f32);  // -> y
Map copy(DType dtype = DType::f32);                // x -> y
Map binary(Arithmetic operation);                  // a, b -> y
Map unary(Function f);                             // x -> f(x)
// dy, x -> dy * f'(x). For relu it is 0 wherever x <= 0, even if dy is not finite, as in PyTorch.
Map unary_grad(Function f);
Map swiglu();                   // gate, up -> silu(gate) * up
Map swiglu_grad();              // dy, gate, up -> dgate, dup
Map dropout(const Mask& mask);  // x -> y. It is its own gradient.

// -> [n, n]: 0 on and below the diagonal, and -inf above it. If `isolated`, it takes the document
// of each element's query and that of its key, gives [..., n, n], and is also -inf where they
// differ.
Map causal_mask(int64_t n, bool isolated);

}  // namespace ppl::kernel
