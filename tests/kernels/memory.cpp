// Between the values of a Case and the bytes that a device works on.

#include <fmt/core.h>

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

bool adds_as_if_separately(const Case& test, const Bytes& fused, const Launcher& launch) {
  std::vector<Bytes> operands = operands_of(test);
  Kernel plain = test.kernel;
  Bytes addend = operands.back();
  bool fuses = false;
  if (auto* sum = std::get_if<kernel::Sum>(&plain.operation)) {
    fuses = std::exchange(sum->accumulate, false);
  } else if (auto* grad = std::get_if<kernel::NormWeightGrad>(&plain.operation)) {
    fuses = std::exchange(grad->accumulate, false);
  } else if (auto* matmul = std::get_if<kernel::Matmul>(&plain.operation)) {
    fuses = std::exchange(matmul->accumulate, false);
  } else if (std::holds_alternative<kernel::NormInputGrad>(plain.operation) &&
             operands.size() == 5) {
    fuses = true;
    addend = operands[3];
    operands.erase(operands.begin() + 3);
    plain.operands.pop_back();
  }
  if (!fuses) return true;
  const Tensor& result = plain.operands.back();
  const Bytes alone = launch(plain, operands).back();
  const Kernel add{kernel::binary(kernel::Arithmetic::add), {result, result, result}};
  return launch(add, {addend, alone, alone}).back() == fused;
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
      if (tensors[input] == tensors[output] && std::ranges::count(owners, input) == 1)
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
