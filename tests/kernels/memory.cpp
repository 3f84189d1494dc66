// Between the values of a Case and the bytes that a device works on.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

// Of each element, in row-major order.
std::vector<int64_t> byte_offsets(const Tensor& tensor) {
  std::vector<int64_t> offsets(tensor.elements());
  int64_t inner = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0; inner *= tensor.shape[axis]) {
    const int64_t stride = tensor.strides[axis] * size_of(tensor.dtype);
    for (int64_t i = inner; i < inner * tensor.shape[axis]; ++i) {
      offsets[i] = offsets[i - inner] + stride;
    }
  }
  return offsets;
}

template <class T>
void put(std::byte* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

template <class T>
T get(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

bool is_close(double found, double expected, Tolerance tolerance, DType dtype) {
  if (std::isnan(expected)) return std::isnan(found);
  if (std::isinf(static_cast<float>(expected))) return found == static_cast<float>(expected);
  const double error = tolerance.relative * std::abs(expected) + tolerance.absolute;
  const double rounding = dtype == DType::bf16 ? 0x1p-8 * (std::abs(expected) + error) : 0;
  return std::abs(found - expected) <= error + rounding;
}

// Launches kernels on a case's operands, which they name by their indices. Each leaves its last
// operand as the next finds it.
struct Parts {
  const Launcher& launch;
  std::vector<Tensor> tensors;
  std::vector<Bytes> operands;

  // An operand like another.
  size_t temporary(size_t like) {
    tensors.push_back(tensors[like]);
    operands.push_back(operands[like]);
    return operands.size() - 1;
  }

  void run(const kernel::Operation& operation, const std::vector<size_t>& indices) {
    Kernel kernel{operation};
    std::vector<Bytes> own;
    for (const size_t i : indices) {
      kernel.operands.push_back(tensors[i]);
      own.push_back(operands[i]);
    }
    operands[indices.back()] = launch(kernel, std::move(own)).back();
  }

  void add(size_t a, size_t b, size_t sum) {
    run(kernel::binary(kernel::Arithmetic::add), {a, b, sum});
  }

  // Runs a kernel that doesn't accumulate, and adds its result to the last operand if `adds`.
  void run_into(const kernel::Operation& operation, std::vector<size_t> indices, bool adds) {
    if (!adds) return run(operation, indices);
    const size_t sum = std::exchange(indices.back(), temporary(indices.back()));
    run(operation, indices);
    add(sum, indices.back(), sum);
  }

  // Each of these returns whether the kernel has parts.
  bool operator()(const auto& /*op*/) { return false; }

  bool operator()(const kernel::Sum& op) {
    if (op.accumulate) run_into(kernel::Sum{}, {0, 1}, true);
    return op.accumulate;
  }

  bool operator()(const kernel::Matmul& op) {
    if (op.accumulate) run_into(kernel::Matmul{}, {0, 1, 2}, true);
    if (op.whole_columns == 0) return op.accumulate;

    // A range of one step, and then the rest.
    const Values b = read_back(tensors[1], operands[1]);
    const int64_t m = tensors[0].shape[0];
    const int64_t k = tensors[0].shape[1];
    const int64_t n = op.whole_columns;
    const int64_t step = kernel::Matmul::range_columns;
    Values c(m * n);
    for (const auto& [first, count] : {std::pair{int64_t{0}, step}, {step, n - step}}) {
      const Tensor right{tensors[1].dtype, {k, count}, tensors[1].strides};
      const Tensor result = dense(tensors[2].dtype, {m, count});
      Values columns(k * count);
      for (int64_t i = 0; i < k * count; ++i) columns[i] = b[i / count * n + first + i % count];
      const Values part = read_back(
          result, launch({op, {tensors[0], right, result}},
                         {operands[0], lay_out(right, columns), Bytes(result.bytes())})[2]);
      for (int64_t i = 0; i < m * count; ++i) c[i / count * n + first + i % count] = part[i];
    }
    operands[2] = lay_out(tensors[2], c);
    return true;
  }

  bool operator()(const kernel::Norm& op) {
    if (!op.adds) return false;
    const size_t y = operands.size() - 2;
    add(0, y - 1, y + 1);
    run(kernel::Norm{op.by},
        op.by.centered ? std::vector<size_t>{y + 1, 1, 2, y} : std::vector<size_t>{y + 1, 1, y});
    return true;
  }

  bool operator()(const kernel::NormGrad& op) {
    using kernel::NormGrad;
    size_t output = op.adds ? 4 : 3;
    if (op.of_input) {
      run(NormGrad{.by = op.by, .of_input = true}, {0, 1, 2, output});
      if (op.adds) add(3, output, output);
      ++output;
    }
    if (op.of_weight)
      run_into(NormGrad{.by = op.by, .of_weight = true}, {0, 1, 2, output++}, op.accumulate);
    if (op.of_bias)
      run_into(NormGrad{.by = op.by, .of_bias = true}, {0, 1, 2, output}, op.accumulate);
    return true;
  }
};

}  // namespace

Bytes lay_out(const Tensor& tensor, const Values& values) {
  const std::vector<int64_t> offsets = byte_offsets(tensor);
  Bytes bytes(offsets.back() + size_of(tensor.dtype), std::byte{0xff});
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    std::byte* at = &bytes[offsets[i]];
    switch (tensor.dtype) {
      case DType::f32: put(at, static_cast<float>(values[i])); break;
      case DType::bf16: put(at, narrow(static_cast<float>(values[i]))); break;
      case DType::i32: put(at, std::isnan(values[i]) ? -1 : static_cast<int32_t>(values[i])); break;
    }
  }
  return bytes;
}

Values read_back(const Tensor& tensor, const Bytes& bytes) {
  const std::vector<int64_t> offsets = byte_offsets(tensor);
  Values values(offsets.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const std::byte* at = &bytes[offsets[i]];
    switch (tensor.dtype) {
      case DType::f32: values[i] = get<float>(at); break;
      case DType::bf16: values[i] = widen(get<Bf16>(at)); break;
      case DType::i32: values[i] = get<int32_t>(at); break;
    }
  }
  return values;
}

std::vector<Bytes> operands_of(const Case& test) {
  std::vector<Bytes> operands;
  std::ranges::transform(test.kernel.operands, test.values, std::back_inserter(operands), lay_out);
  return operands;
}

std::string find_mismatch(const Case& test, const std::vector<Bytes>& results) {
  const std::vector<Values> expected = reference(test.kernel, test.context, test.values);
  for (size_t operand = 0; operand < expected.size(); ++operand) {
    const Tensor& tensor = test.kernel.operands[operand];
    const Values found = read_back(tensor, results[operand]);
    for (size_t i = 0; i < found.size(); ++i) {
      if (!is_close(found[i], expected[operand][i], test.tolerance, tensor.dtype)) {
        return fmt::format("element {} of operand {} is {}, not {}", i, operand, found[i],
                           expected[operand][i]);
      }
    }
  }
  return "";
}

bool has_bits_of_its_parts(const Case& test, const std::vector<Bytes>& results,
                           const Launcher& launch) {
  Parts parts{launch, test.kernel.operands, operands_of(test)};
  return !std::visit(parts, test.kernel.operation) ||
         std::equal(results.begin(), results.end(), parts.operands.begin());
}

bool maps_alike_in_any_form(const Case& test, const std::vector<Bytes>& results,
                            const SharingLauncher& launch) {
  const auto* map = std::get_if<kernel::Map>(&test.kernel.operation);
  if (!map) return true;
  const std::vector<Tensor>& tensors = test.kernel.operands;
  const size_t inputs = tensors.size() - map->program->outputs.size();
  std::vector<size_t> owners(tensors.size());
  std::iota(owners.begin(), owners.end(), 0);
  if (launch({disguised(*map), tensors}, operands_of(test), owners) != results) return false;

  for (size_t output = inputs; output < tensors.size(); ++output) {
    for (size_t input = 0; input < inputs; ++input) {
      if (tensors[input] == tensors[output] && tensors[input].is_dense() &&
          std::ranges::count(owners, input) == 1)
        owners[output] = input;
    }
  }
  const std::vector<Bytes> shared = launch(test.kernel, operands_of(test), owners);
  for (size_t output = inputs; output < tensors.size(); ++output) {
    if (shared[owners[output]] != results[output]) return false;
  }
  return true;
}

}  // namespace ppl::testing
