#pragma once

// What the stand-ins of cuBLASLt and cuDNN compute with.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/tensor.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {

inline float load(const void* elements, DType dtype, int64_t i) {
  return dtype == DType::bf16 ? widen(static_cast<const Bf16*>(elements)[i])
                              : static_cast<const float*>(elements)[i];
}

inline void store(void* elements, DType dtype, int64_t i, float value) {
  if (dtype == DType::bf16) {
    static_cast<Bf16*>(elements)[i] = narrow(value);
  } else {
    static_cast<float*>(elements)[i] = value;
  }
}

// Element (i, j) is elements[i * row_step + j * column_step].
struct MatrixView {
  const void* elements;
  DType dtype;
  int64_t row_step;
  int64_t column_step;
};

// A library may add a product's terms in any order. These two give different bits.
enum class Order : uint8_t { ascending, descending };

// a [m, k] times b [k, n] in fp32, by columns and with no gaps.
std::vector<float> multiply(int64_t m, int64_t n, int64_t k, const MatrixView& a,
                            const MatrixView& b, Order order);

// Leaves NaNs at both ends of a workspace, where a part that overlaps it would lie.
void spoil(void* workspace, int64_t bytes);

bool overlap(const Access& x, const Access& y);

}  // namespace ppl::standin
