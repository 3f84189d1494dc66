// Kernels in which each result depends on one element of each input, whatever their strides.

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

namespace ppl::cpu {
namespace {

// How many elements pass through a buffer on the stack at once.
constexpr int64_t buffer_elements = 1024;

template <size_t Bytes>
void gather(const std::byte* from, int64_t stride, std::byte* to, int64_t n) {
  for (int64_t i = 0; i < n; ++i) std::memcpy(to + i * Bytes, from + i * stride * Bytes, Bytes);
}

// Visits N operands of one shape in runs of consecutive elements. An input that is not
// consecutive along the runs is gathered first; outputs always are.
template <size_t N>
class Walk {
 public:
  using Pointers = std::array<Pointer, N>;

  // Merges each axis into the one inside it where every operand allows, to make the runs long.
  explicit Walk(const Operands& operands) : elements_(operands.back().elements()) {
    const Shape& shape = operands.back().shape;
    axes_.emplace_back().strides.fill(1);
    for (size_t index = shape.size(); index-- > 0;) {
      if (shape[index] == 1) continue;
      Axis axis{.extent = shape[index]};
      Axis& inner = axes_.back();
      bool continues = true;
      for (size_t i = 0; i < N; ++i) {
        axis.strides[i] = operands[i].strides[index];
        continues = continues && axis.strides[i] == inner.strides[i] * inner.extent;
      }
      if (continues) {
        inner.extent *= axis.extent;
      } else if (inner.extent == 1 && axis.strides.back() == 1) {
        inner = axis;
      } else {
        axes_.push_back(axis);
      }
    }
    const bool gathers = std::ranges::any_of(axes_[0].strides, [](int64_t s) { return s != 1; });
    longest_run_ = gathers ? buffer_elements : task_elements;
  }

  // Calls body(pointers, n) for each run.
  template <class Body>
  void operator()(Workers& workers, const Pointers& firsts, const Body& body) const {
    for_ranges(workers, elements_, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
      alignas(64) std::array<std::array<std::byte, buffer_elements * 4>, N> buffers;
      Position position = locate(begin);
      while (begin < end) {
        const int64_t n = std::min({end - begin, axes_[0].extent - position[0], longest_run_});
        Pointers run;
        for (size_t i = 0; i < N; ++i) {
          run[i] = consecutive(firsts[i] + offset(position, i), axes_[0].strides[i], n,
                               buffers[i].data());
        }
        body(run, n);
        begin += n;
        advance(position, n);
      }
    });
  }

 private:
  struct Axis {
    int64_t extent = 1;
    std::array<int64_t, N> strides{};
  };
  using Position = std::array<int64_t, max_axes + 1>;

  Position locate(int64_t element) const {
    Position position{};
    for (size_t axis = 0; axis < axes_.size(); element /= axes_[axis++].extent) {
      position[axis] = element % axes_[axis].extent;
    }
    return position;
  }

  void advance(Position& position, int64_t n) const {
    position[0] += n;
    for (size_t axis = 0; axis + 1 < axes_.size() && position[axis] == axes_[axis].extent; ++axis) {
      position[axis] = 0;
      ++position[axis + 1];
    }
  }

  int64_t offset(const Position& position, size_t operand) const {
    int64_t sum = 0;
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      sum += position[axis] * axes_[axis].strides[operand];
    }
    return sum;
  }

  static Pointer consecutive(Pointer first, int64_t stride, int64_t n, std::byte* buffer) {
    if (stride == 1) return first;
    (size_of(first.dtype) == 4 ? gather<4> : gather<2>)(first.address, stride, buffer, n);
    return {buffer, first.dtype};
  }

  std::vector<Axis> axes_;  // From the innermost out.
  int64_t elements_;
  int64_t longest_run_ = 0;
};

// The Routine that calls body(loops, pointers, n) for each run of N operands.
template <size_t N, class Body>
Routine map(const Operands& operands, Body body) {
  return [body, walk = Walk<N>(operands), operand = Dtypes(operands),
          &loops = element_loops()](const Launch& launch) {
    std::array<Pointer, N> firsts;
    for (size_t i = 0; i < N; ++i) firsts[i] = operand(launch, i);
    walk(launch.workers, firsts, [&](const auto& run, int64_t n) { body(loops, run, n); });
  };
}

}  // namespace

Routine routine(const kernel::Copy& /*op*/, const Operands& operands) {
  return map<2>(operands,
                [](const auto& loops, const auto& at, int64_t n) { loops.copy(at[0], at[1], n); });
}

Routine routine(const kernel::Concat& op, const Operands& operands) {
  struct Part {
    Walk<2> walk;
    int64_t offset;
  };
  const Tensor& y = operands.back();
  const Shape strides = dense_strides(y.shape);
  std::vector<Part> parts;
  int64_t offset = 0;
  for (size_t i = 0; i + 1 < operands.size(); ++i) {
    parts.push_back({Walk<2>({operands[i], {y.dtype, operands[i].shape, strides}}), offset});
    offset += operands[i].shape[op.axis] * strides[op.axis];
  }
  return [parts, dtype = y.dtype, &loops = element_loops()](const Launch& launch) {
    const Pointer whole{launch.operands[parts.size()], dtype};
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i].walk(launch.workers, {Pointer(launch.operands[i], dtype), whole + parts[i].offset},
                    [&](const auto& at, int64_t n) { loops.copy(at[0], at[1], n); });
    }
  };
}

Routine routine(const kernel::Reslice& op, const Operands& operands) {
  return [op, rows = operands[0].shape[0], n = operands[0].shape[1], m = operands[1].shape[1],
          operand = Dtypes(operands)](const Launch& launch) {
    const int64_t x_start = op.from.coordinate(launch.moment.rank) * n;
    const int64_t y_start = op.to.coordinate(launch.moment.rank) * m;
    // The columns of y that x holds.
    const int64_t first = std::clamp<int64_t>(x_start - y_start, 0, m);
    const int64_t last = std::clamp(std::min(x_start + n, op.whole) - y_start, first, m);
    for_ranges(launch.workers, rows, m, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        const Pointer y = operand(launch, 1) + row * m;
        y.fill(first, op.fill);
        (y + last).fill(m - last, op.fill);
        if (first == last) continue;
        const Pointer x = operand(launch, 0) + (row * n + y_start + first - x_start);
        std::copy_n(x.address, (last - first) * size_of(y.dtype), (y + first).address);
      }
    });
  };
}

Routine routine(const kernel::Scale& op, const Operands& operands) {
  return map<2>(operands, [op](const auto& loops, const auto& at, int64_t n) {
    loops.scale(op, at[0], at[1], n);
  });
}

Routine routine(const kernel::Binary& op, const Operands& operands) {
  return map<3>(operands, [op](const auto& loops, const auto& at, int64_t n) {
    loops.binary(op.operation, at[0], at[1], at[2], n);
  });
}

Routine routine(const kernel::Unary& op, const Operands& operands) {
  return map<2>(operands, [op](const auto& loops, const auto& at, int64_t n) {
    loops.unary(op.function, at[0], at[1], n);
  });
}

Routine routine(const kernel::UnaryGrad& op, const Operands& operands) {
  return map<3>(operands, [op](const auto& loops, const auto& at, int64_t n) {
    loops.unary_grad(op.function, at[0], at[1], at[2], n);
  });
}

Routine routine(const kernel::Swiglu& /*op*/, const Operands& operands) {
  return map<3>(operands, [](const auto& loops, const auto& at, int64_t n) {
    loops.swiglu(at[0], at[1], at[2], n);
  });
}

Routine routine(const kernel::SwigluGrad& /*op*/, const Operands& operands) {
  return map<5>(operands, [](const auto& loops, const auto& at, int64_t n) {
    loops.swiglu_grad(at[0], at[1], at[2], at[3], at[4], n);
  });
}

Routine routine(const kernel::Dropout& op, const Operands& operands) {
  return [op, count = operands[0].elements(), operand = Dtypes(operands),
          &loops = element_loops()](const Launch& launch) {
    for_ranges(launch.workers, count, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
      alignas(64) std::array<float, buffer_elements> factors;
      const Slice& slice = op.mask.slice;
      for (int64_t i = begin, n = 0; i < end; i += n) {
        n = std::min(buffer_elements, end - i);
        if (slice.over.size > 1) n = std::min(n, slice.run - i % slice.run);
        loops.dropout_factors(op.mask, launch.moment.step,
                              op.mask.global_index(launch.moment, count, i), factors.data(), n);
        loops.binary(kernel::Arithmetic::multiply, operand(launch, 0) + i, factors.data(),
                     operand(launch, 1) + i, n);
      }
    });
  };
}

}  // namespace ppl::cpu
