#include <fmt/format.h>

#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

using namespace kernel;
using enum DType;

constexpr double most = 0x1p31 - 1;

class MapCases : public CaseBuilder {
 public:
  // Each on every pair of a few values, and none of them rounds.
  void instructions(DType dtype) {
    const Values floats{0, -0.0, 1, -2.5, 0x1p40, -0x1p40, infinity, -infinity, nan};
    const Values integers{0, 1, -1, 7, -7, 1 << 24 | 1, 1 << 24, most, -most - 1};
    const Values& some = is_float(dtype) ? floats : integers;
    const Tensor pairs = dense(dtype, {std::ssize(some), std::ssize(some)});
    Operand a{pairs};
    Operand b{pairs};
    for (size_t i = 0; i < some.size() * some.size(); ++i) {
      a.values.push_back(some[i / some.size()]);
      b.values.push_back(some[i % some.size()]);
    }
    const auto check = [&](const std::string& name, DType result, const auto& compute) {
      MapBuilder m;
      const Scalar x = m.input(dtype);
      const Scalar y = compute(m, x, m.input(dtype));
      add(name, m.finish({y}), exact, {a, b, output(result, pairs.shape)});
    };

    std::vector operations{Arithmetic::maximum, Arithmetic::minimum};
    if (!is_float(dtype)) {
      operations.insert(operations.end(),
                        {Arithmetic::add, Arithmetic::subtract, Arithmetic::multiply,
                         Arithmetic::floor_divide, Arithmetic::modulo});
    }
    for (const Arithmetic op : operations) {
      check(fmt::format("arithmetic {}", static_cast<int>(op)), dtype,
            [&](MapBuilder& m, Scalar x, Scalar y) { return m.arithmetic(op, x, y); });
    }
    using enum Comparison;
    for (const Comparison op : {less, less_equal, equal, not_equal}) {
      const std::string name = fmt::format("comparison {}", static_cast<int>(op));
      check(name, i32, [&](MapBuilder& m, Scalar x, Scalar y) { return m.compare(op, x, y); });
      check("select by " + name, dtype,
            [&](MapBuilder& m, Scalar x, Scalar y) { return m.select(m.compare(op, x, y), y, x); });
    }
    const DType other = is_float(dtype) ? i32 : f32;
    check("convert", other,
          [&](MapBuilder& m, Scalar x, Scalar /*y*/) { return m.convert(x, other); });
  }

  // A product of two bf16 is exact in fp32, so only the program's own roundings show.
  void roundings(DType dtype, const Shape& shape) {
    MapBuilder m;
    const Scalar x = m.convert(m.input(), bf16);
    const Scalar y = m.convert(m.input(), bf16);
    const Scalar product =
        m.add({Opcode::arithmetic, bf16, {x, y}, static_cast<uint32_t>(Arithmetic::multiply)});
    const Scalar square = m.arithmetic(Arithmetic::multiply, product, product);
    add("roundings", m.finish({product, square, product}), exact,
        {random(dense(dtype, shape)), random(sliced(dtype, shape)), output(dtype, shape),
         output(f32, shape), output(f32, shape)});
  }

  // An optimizer's update, which leaves all as it is unless a scalar says that the norm is finite.
  void update(DType dtype, const Shape& shape, double is_finite) {
    MapBuilder m;
    const auto times = [&](Scalar a, Scalar b) { return m.arithmetic(Arithmetic::multiply, a, b); };
    const Scalar guard = m.input(i32);
    const Scalar rate = m.input();
    const Scalar gradient = m.input();
    const Scalar velocity = m.input();
    const Scalar weight = m.input();
    const Scalar faster = m.arithmetic(Arithmetic::add, times(velocity, m.constant(0.9)), gradient);
    const Scalar next_velocity = m.select(guard, faster, velocity);
    const Scalar moved = m.arithmetic(Arithmetic::subtract, weight, times(rate, faster));
    const Scalar next_weight = m.select(guard, moved, weight);
    const Operand y = output(dtype, shape);
    const Shape repeats(shape.size());
    add("update", m.finish({next_velocity, next_weight, m.constant(0), next_weight}), formula,
        {holding({i32, shape, repeats}, Values(y.values.size(), is_finite)),
         random({dtype, shape, repeats}), random(y.tensor), random(y.tensor), random(y.tensor), y,
         y, y, output(bf16, shape)});
  }

  void swap(DType dtype) {
    MapBuilder m;
    const Scalar first = m.input(dtype);
    const Scalar second = m.input(dtype);
    const Operand y = output(dtype, {1000});
    add("swap", m.finish({first, second}), exact,
        {random(y.tensor, -99, 99), random(y.tensor, -99, 99), y, y});
  }

  // As many operands and instructions as a Map may have, with most of its values live at once.
  void longest(DType dtype) {
    MapBuilder m;
    std::vector<Scalar> values;
    std::vector<Operand> operands;
    const Shape shape{3, 400};
    while (operands.size() + 1 < max_operands) {
      values.push_back(m.input());
      operands.push_back(random(dense(dtype, shape)));
    }
    for (size_t i = 0; values.size() <= MapProgram::max_instructions / 2 - 1; ++i)
      values.push_back(m.arithmetic(Arithmetic::minimum, values[i], values[i + 1]));
    Scalar y = values[0];
    for (const Scalar x : values) y = m.arithmetic(Arithmetic::add, y, x);
    operands.push_back(output(dtype, shape));
    add("longest", m.finish({y}), sum_of(32), operands);
  }
};

}  // namespace

std::vector<Case> map_cases() {
  MapCases cases;
  for (const DType dtype : {f32, bf16, i32}) {
    cases.instructions(dtype);
    cases.swap(dtype);
    if (!is_float(dtype)) continue;
    for (const Shape& shape : {Shape{}, Shape{5, 16}, Shape{3, 11'003}}) {
      cases.roundings(dtype, shape);
      cases.update(dtype, shape, shape.empty() ? 0 : 1);
    }
    cases.longest(dtype);
  }
  return cases.take();
}

}  // namespace ppl::testing
