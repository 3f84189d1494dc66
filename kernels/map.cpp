#include "kernels/map.h"

#include <algorithm>
#include <bit>
#include <span>
#include <stdexcept>
#include <utility>

namespace ppl::kernel {

bool MapProgram::has(Opcode opcode) const {
  return std::ranges::count(instructions, opcode, &ScalarInstruction::opcode) > 0;
}

Registers::Registers(const MapProgram& program) {
  const std::vector<ScalarInstruction>& instructions = program.instructions;
  std::array<size_t, MapProgram::max_instructions> last_use{};
  for (size_t i = 0; i < instructions.size(); ++i) {
    last_use[i] = i;
    const ScalarInstruction& own = instructions[i];
    for (const Scalar x : std::span(own.arguments).first(count_arguments(own.opcode)))
      last_use[x] = i;
  }
  for (const Scalar x : program.outputs) last_use[x] = instructions.size();

  std::vector<size_t> free_from;  // For each register, the first instruction that may write it.
  const auto assign = [&](size_t value, size_t now) {
    auto free = std::ranges::find_if(free_from, [&](size_t from) { return from <= now; });
    if (free == free_from.end()) free = free_from.emplace(free);
    *free = last_use[value] + 1;
    of_value[value] = static_cast<uint8_t>(free - free_from.begin());
  };
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (instructions[i].opcode == Opcode::input) assign(i, 0);
  }
  for (size_t i = 0; i < instructions.size(); ++i) {
    const Opcode opcode = instructions[i].opcode;
    if (opcode != Opcode::input && opcode != Opcode::constant) assign(i, i);
  }
  count = static_cast<int>(free_from.size());
  if (count > MapProgram::max_registers) throw std::length_error("a Map needs too many registers");
}

Scalar MapBuilder::input(DType dtype) {
  return add({Opcode::input, is_float(dtype) ? DType::f32 : dtype, {}, inputs_++});
}

Scalar MapBuilder::constant(double value, DType dtype) {
  if (!is_float(dtype))
    return add({Opcode::constant, dtype, {}, word_of(static_cast<int32_t>(value))});
  return add(
      {Opcode::constant, DType::f32, {}, std::bit_cast<uint32_t>(static_cast<float>(value))});
}

Scalar MapBuilder::convert(Scalar x, DType dtype) {
  return program_.instructions[x].dtype == dtype ? x : add({Opcode::convert, dtype, {x}});
}

Scalar MapBuilder::arithmetic(Arithmetic operation, Scalar a, Scalar b) {
  return add({Opcode::arithmetic, unrounded(a), {a, b}, word_of(operation)});
}

Scalar MapBuilder::add(const ScalarInstruction& instruction) {
  std::vector<ScalarInstruction>& instructions = program_.instructions;
  if (instruction.opcode == Opcode::constant) {
    const auto equal = std::ranges::find(instructions, instruction);
    if (equal != instructions.end()) return static_cast<Scalar>(equal - instructions.begin());
  }
  if (instructions.size() == MapProgram::max_instructions)
    throw std::length_error("a Map has too many instructions");
  instructions.push_back(instruction);
  return static_cast<Scalar>(instructions.size() - 1);
}

Map MapBuilder::finish(std::vector<Scalar> outputs, const Mask& mask) {
  for (Scalar& x : outputs) {
    const ScalarInstruction& maker = program_.instructions[x];
    if (count_arguments(maker.opcode) == 0) x = add({Opcode::convert, maker.dtype, {x}});
  }
  program_.outputs = std::move(outputs);
  return {std::make_shared<const MapProgram>(std::move(program_)), mask};
}

DType MapBuilder::unrounded(Scalar x) const {
  const DType dtype = program_.instructions[x].dtype;
  return is_float(dtype) ? DType::f32 : dtype;
}

Map fill(double value, DType dtype) {
  MapBuilder m;
  return m.finish({m.constant(value, dtype)});
}

Map copy(DType dtype) {
  MapBuilder m;
  return m.finish({m.input(dtype)});
}

Map binary(Arithmetic operation) {
  MapBuilder m;
  const Scalar a = m.input();
  return m.finish({m.arithmetic(operation, a, m.input())});
}

Map unary(Function f) {
  MapBuilder m;
  return m.finish({m.apply(f, m.input())});
}

Map unary_grad(Function f) {
  MapBuilder m;
  const Scalar dy = m.input();
  const Arithmetic times = f == Function::relu ? Arithmetic::multiply_no_nan : Arithmetic::multiply;
  return m.finish({m.arithmetic(times, dy, m.slope(f, m.input()))});
}

Map swiglu() {
  MapBuilder m;
  const Scalar silu = m.apply(Function::silu, m.input());
  return m.finish({m.arithmetic(Arithmetic::multiply, silu, m.input())});
}

Map swiglu_grad() {
  MapBuilder m;
  const Scalar dy = m.input();
  const Scalar gate = m.input();
  const Scalar dsilu = m.arithmetic(Arithmetic::multiply, dy, m.input());
  const Scalar dgate = m.arithmetic(Arithmetic::multiply, dsilu, m.slope(Function::silu, gate));
  return m.finish({dgate, m.arithmetic(Arithmetic::multiply, dy, m.apply(Function::silu, gate))});
}

Map dropout(const Mask& mask) {
  MapBuilder m;
  const Scalar x = m.input();
  return m.finish({m.arithmetic(Arithmetic::multiply, x, m.dropout())}, mask);
}

Map causal_mask(int64_t n, bool isolated) {
  MapBuilder m;
  const Scalar hidden = m.constant(-std::numeric_limits<double>::infinity());
  const Scalar key = m.column(n);
  const Scalar precedes = m.compare(Comparison::less_equal, key, m.row(n));
  const Scalar mask = m.select(precedes, m.constant(0), hidden);
  if (!isolated) return m.finish({mask});
  const Scalar document = m.input(DType::i32);
  const Scalar together = m.compare(Comparison::equal, document, m.input(DType::i32));
  return m.finish({m.select(together, mask, hidden)});
}

}  // namespace ppl::kernel
