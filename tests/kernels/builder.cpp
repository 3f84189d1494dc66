#include "tests/kernels/builder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace ppl::testing {

Tensor dense(DType dtype, const Shape& shape) { return Tensor::dense(dtype, shape); }

Tensor sliced(DType dtype, const Shape& shape) {
  Shape whole = shape;
  for (int64_t& extent : whole) extent += 3;
  return {dtype, shape, dense_strides(whole)};
}

Tensor swapped(Tensor (*layout)(DType, const Shape&), DType dtype, Shape shape, size_t axis) {
  std::swap(shape[axis], shape[axis + 1]);
  Tensor tensor = layout(dtype, shape);
  std::swap(tensor.shape[axis], tensor.shape[axis + 1]);
  std::swap(tensor.strides[axis], tensor.strides[axis + 1]);
  return tensor;
}

Tensor repeated(Tensor tensor, size_t axis) {
  tensor.strides[axis] = 0;
  return tensor;
}

Operand holding(const Tensor& tensor, const Values& values) {
  return {tensor, read_back(tensor, lay_out(tensor, values))};
}

Operand output(DType dtype, const Shape& shape) {
  return {dense(dtype, shape), Values(count_elements(shape), nan)};
}

Operand with(Operand operand, size_t index, double value) {
  operand.values[index] = value;
  return operand;
}

kernel::Map affine(float factor, float offset) {
  using kernel::Arithmetic;
  kernel::MapBuilder m;
  const kernel::Scalar x = m.input();
  const kernel::Scalar product = m.arithmetic(Arithmetic::multiply, x, m.constant(factor));
  return m.finish({m.arithmetic(Arithmetic::add, product, m.constant(offset))});
}

kernel::Map disguised(const kernel::Map& map) {
  kernel::MapProgram program = *map.program;
  program.instructions[0].arguments[2] = 1;  // The first instruction takes no argument.
  return {std::make_shared<const kernel::MapProgram>(std::move(program)), map.mask};
}

// The engine's output is the same in every standard library, unlike the distributions'.
Operand CaseBuilder::random(const Tensor& tensor, double low, double high) {
  Values values(tensor.elements());
  for (double& x : values) x = low + (high - low) * static_cast<double>(engine_()) * 0x1p-32;
  return holding(tensor, values);
}

const Case& CaseBuilder::add(const std::string& name, const kernel::Operation& operation,
                             Tolerance tolerance, const std::vector<Operand>& operands,
                             const LaunchContext& context) {
  Case test{name, {operation}, {}, tolerance, context};
  for (const auto& [tensor, values] : operands) {
    test.name += fmt::format(", {} [{}]", name_of(tensor.dtype), fmt::join(tensor.shape, " "));
    test.kernel.operands.push_back(tensor);
    test.values.push_back(values);
  }
  return cases_.emplace_back(std::move(test));
}

}  // namespace ppl::testing
