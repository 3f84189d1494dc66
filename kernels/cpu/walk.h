#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "kernels/cpu/routines.h"

namespace ppl::cpu {

// Visits operands of one shape in row-major order, in runs along which each has one stride. That of
// the last operand is 1.
class Walk {
 public:
  using Offsets = std::array<int64_t, max_operands>;  // In elements, for each operand.

  // Merges each axis into the one inside it where every operand allows, to make the runs long.
  explicit Walk(const Operands& operands) : count_(operands.size()) {
    const Shape& shape = operands.back().shape;
    axes_.emplace_back().strides.fill(1);
    for (size_t index = shape.size(); index-- > 0;) {
      if (shape[index] == 1) continue;
      Axis axis{.extent = shape[index]};
      Axis& inner = axes_.back();
      bool continues = true;
      for (size_t i = 0; i < count_; ++i) {
        axis.strides[i] = operands[i].strides[index];
        continues = continues && axis.strides[i] == inner.strides[i] * inner.extent;
      }
      if (continues) {
        inner.extent *= axis.extent;
      } else if (inner.extent == 1 && axis.strides[count_ - 1] == 1) {
        inner = axis;
      } else {
        axes_.push_back(axis);
      }
    }
  }

  int64_t stride(size_t operand) const { return axes_[0].strides[operand]; }
  int64_t row_elements() const { return axes_[0].extent; }

  // Calls body(offsets, first, n) for each run of the elements [begin, end).
  template <class Body>
  void operator()(int64_t begin, int64_t end, int64_t longest_run, const Body& body) const {
    std::array<int64_t, max_axes + 1> position{};
    Offsets offsets{};
    const auto move = [&](size_t axis, int64_t steps) {
      position[axis] += steps;
      for (size_t i = 0; i < count_; ++i) offsets[i] += steps * axes_[axis].strides[i];
    };
    int64_t rest = begin;
    for (size_t axis = 0; axis < axes_.size(); rest /= axes_[axis++].extent)
      move(axis, rest % axes_[axis].extent);
    while (begin < end) {
      const int64_t n = std::min({end - begin, axes_[0].extent - position[0], longest_run});
      body(offsets, begin, n);
      begin += n;
      move(0, n);
      for (size_t axis = 0; axis + 1 < axes_.size() && position[axis] == axes_[axis].extent;
           ++axis) {
        move(axis, -position[axis]);
        move(axis + 1, 1);
      }
    }
  }

 private:
  struct Axis {
    int64_t extent = 1;
    Offsets strides{};
  };

  std::vector<Axis> axes_;  // From the innermost out.
  size_t count_;
};

// Copies n elements that lie `stride` apart to consecutive places.
inline void gather(Pointer from, int64_t stride, std::byte* to, int64_t n) {
  const auto move = [&]<class Bits>(Bits /*of_an_element*/) {
    for (int64_t i = 0; i < n; ++i)
      std::memcpy(to + i * sizeof(Bits), from.address + i * stride * sizeof(Bits), sizeof(Bits));
  };
  if (stride == 1) {
    std::memcpy(to, from.address, n * size_of(from.dtype));
    return;
  }
  switch (from.dtype) {
    case DType::f32:
    case DType::i32: return move(uint32_t{});
    case DType::bf16: return move(uint16_t{});
  }
}

}  // namespace ppl::cpu
