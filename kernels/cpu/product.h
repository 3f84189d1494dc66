#pragma once

#include <compare>
#include <cstdint>

#include "kernels/cpu/pointer.h"

namespace ppl::cpu {

// a [rows, depth] times b [depth, columns] into c [rows, columns], by oneDNN on the calling thread.
// All three are dense: given strides, oneDNN leaves its fastest code for code that allocates.
// Copies are cheap, and products of one Form share their generated code.
class Product {
 public:
  struct Form {
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t depth = 0;
    DType dtype = DType::f32;  // Of a and b. c is fp32.
    bool accumulate = false;

    auto operator<=>(const Form&) const = default;
  };

  // The floats of scratch that a call needs, if b has at most this many elements.
  static int64_t scratch_floats(int64_t b_elements, DType dtype);

  Product() = default;
  explicit Product(const Form& form);

  // Any number of threads may call at once.
  void operator()(Pointer a, Pointer b, Pointer c, Pointer scratch) const;

 private:
  struct Primitive;
  const Primitive* primitive_ = nullptr;
};

}  // namespace ppl::cpu
