#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

namespace ppl {

enum class DType : uint8_t { f32, bf16, i32 };

struct DTypeTraits {
  std::string_view name;  // In the language.
  std::string_view torch_name;
  std::string_view safetensors_name;
  int64_t bytes;
  bool is_float;
};

// In the order of DType. Code that must tell them apart switches on them with no default, so the
// compiler lists what a new one needs. Inner loops that only test for bf16 assert this table's
// size.
inline constexpr std::array<DTypeTraits, 3> dtype_traits{{
    {"fp32", "float32", "F32", 4, true},
    {"bf16", "bfloat16", "BF16", 2, true},
    {"int32", "int32", "I32", 4, false},
}};

constexpr const DTypeTraits& traits_of(DType dtype) {
  return dtype_traits[static_cast<size_t>(dtype)];
}
constexpr int64_t size_of(DType dtype) { return traits_of(dtype).bytes; }
constexpr std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
constexpr bool is_float(DType dtype) { return traits_of(dtype).is_float; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (size_t index = 0; index < dtype_traits.size(); ++index) {
    if (dtype_traits[index].name == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

// The upper half of a float.
struct Bf16 {
  uint16_t bits;
};

constexpr float widen(Bf16 x) { return std::bit_cast<float>(uint32_t{x.bits} << 16); }

// Rounds to nearest, ties to even. A NaN stays a NaN.
constexpr Bf16 narrow(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  if ((bits & 0x7fffffff) > 0x7f800000) return {static_cast<uint16_t>((bits >> 16) | 0x40)};
  return {static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16)};
}

using Shape = std::vector<int64_t>;

// Kernels walk their operands with indices of this many axes, on the stack.
inline constexpr size_t max_axes = 8;

inline int64_t count_elements(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

// The elements before an axis, along it, and after it: [outer, n, inner].
inline Shape folded_at(const Shape& shape, int axis) {
  return {count_elements({shape.begin(), shape.begin() + axis}), shape[axis],
          count_elements({shape.begin() + axis + 1, shape.end()})};
}

// Row-major strides with no gaps.
inline Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

// How a tensor's elements lie in memory. Every extent is at least 1; no axes means a scalar.
struct Tensor {
  DType dtype = DType::f32;
  Shape shape;
  Shape strides;  // In elements. 0 repeats a value; that of an axis of extent 1 means nothing.

  static Tensor dense(DType dtype, const Shape& shape) {
    return {dtype, shape, dense_strides(shape)};
  }

  int64_t elements() const { return count_elements(shape); }
  int64_t bytes() const { return elements() * size_of(dtype); }

  bool is_dense() const {
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
      if (shape[axis] > 1 && strides[axis] != stride) return false;
    }
    return true;
  }

  bool operator==(const Tensor&) const = default;
};

}  // namespace ppl
