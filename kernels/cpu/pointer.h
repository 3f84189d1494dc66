#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/tensor.h"

namespace ppl::cpu {

// A pointer whose element type is known at run time. Loops branch on it, which the processor
// predicts, so that one loop serves every mix of fp32 and bf16 operands.
struct Pointer {
  std::byte* address = nullptr;
  DType dtype = DType::f32;

  Pointer() = default;
  Pointer(std::byte* address, DType dtype) : address(address), dtype(dtype) {}
  Pointer(float* floats) : address(reinterpret_cast<std::byte*>(floats)) {}

  explicit operator bool() const { return address != nullptr; }
  Pointer operator+(int64_t elements) const { return {address + elements * size_of(dtype), dtype}; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(address);
  }

  // These two move an integer's bits as those of a float.
  float get(int64_t i) const {
    switch (dtype) {
      case DType::bf16: return widen(as<Bf16>()[i]);
      case DType::f32:
      case DType::i32: break;
    }
    return as<float>()[i];
  }

  void set(int64_t i, float value) const {
    switch (dtype) {
      case DType::bf16: as<Bf16>()[i] = narrow(value); break;
      case DType::f32:
      case DType::i32: as<float>()[i] = value; break;
    }
  }

  void fill(int64_t n, float value) const {
    switch (dtype) {
      case DType::f32: std::fill_n(as<float>(), n, value); break;
      case DType::bf16: std::fill_n(as<uint16_t>(), n, narrow(value).bits); break;
      case DType::i32: std::fill_n(as<int32_t>(), n, static_cast<int32_t>(value)); break;
    }
  }
};

// One of the two strides is 1.
struct Matrix {
  Pointer first;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  Matrix from(int64_t row, int64_t column) const {
    return {first + (row * row_stride + column * column_stride), row_stride, column_stride};
  }
  Matrix transposed() const { return {first, column_stride, row_stride}; }
};

}  // namespace ppl::cpu
