// Copies, arithmetic and dropout.

#include <numeric>

#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/map.cuh"

namespace ppl::cuda {
namespace {

using kernel::Arithmetic;

struct FillOp {
  static constexpr int inputs = 0, outputs = 1;
  float value;

  __device__ Packs<1> operator()(int64_t /*offset*/) const {
    return {pack_of([&](int /*k*/) { return value; })};
  }
};

struct CopyOp {
  static constexpr int inputs = 1, outputs = 1;

  template <class X>
  __device__ Packs<1> operator()(int64_t /*offset*/, const X& xs) const {
    return {each([](float x) { return x; }, xs)};
  }
};

struct ScaleOp {
  static constexpr int inputs = 1, outputs = 1;
  kernel::Scale by;

  template <class X>
  __device__ Packs<1> operator()(int64_t /*offset*/, const X& xs) const {
    return {each([&](float x) { return x * by.factor + by.offset; }, xs)};
  }
};

struct BinaryOp {
  static constexpr int inputs = 2, outputs = 1;
  Arithmetic operation;

  template <class X>
  __device__ Packs<1> operator()(int64_t /*offset*/, const X& as, const X& bs) const {
    switch (operation) {
      case Arithmetic::add: return {plus(as, bs)};
      case Arithmetic::subtract: return {each([](float a, float b) { return a - b; }, as, bs)};
      case Arithmetic::multiply: return {each([](float a, float b) { return a * b; }, as, bs)};
      case Arithmetic::multiply_no_nan:
        return {each([](float a, float b) { return b == 0 ? 0.F : a * b; }, as, bs)};
      case Arithmetic::divide: break;
    }
    return {each([](float a, float b) { return a / b; }, as, bs)};
  }
};

struct DropoutOp {
  static constexpr int inputs = 1, outputs = 1;
  DropoutFactors factors;

  template <class X>
  __device__ Packs<1> operator()(int64_t offset, const X& xs) const {
    return {each([](float x, float factor) { return x * factor; }, xs, factors(offset))};
  }
};

// The largest power of two that divides both.
int common_alignment(int alignment, uint64_t bytes) {
  return static_cast<int>(std::gcd<uint64_t>(alignment, bytes));
}

}  // namespace

Routine routine(const kernel::Fill& op, const Operands& operands, Alignments alignments) {
  return map_routine(FillOp{as_element(op.value, operands[0].dtype)}, operands, alignments);
}

Routine routine(const kernel::Copy& /*op*/, const Operands& operands, Alignments alignments) {
  return map_routine(CopyOp{}, operands, alignments);
}

// Each input is copied to its slice of the output.
Routine routine(const kernel::Concat& op, const Operands& operands, Alignments alignments) {
  const Tensor& y = operands.back();
  const Shape strides = dense_strides(y.shape);
  std::vector<std::pair<Map, int64_t>> slices;
  int64_t start_bytes = 0;
  for (size_t i = 0; i + 1 < operands.size(); ++i) {
    const Tensor& x = operands[i];
    const std::array aligned{alignments[i], common_alignment(alignments.back(), start_bytes)};
    slices.emplace_back(Map({x, {y.dtype, x.shape, strides}}, aligned), start_bytes);
    start_bytes += x.shape[op.axis] * strides[op.axis] * size_of(y.dtype);
  }
  return [slices](const Launch& call) {
    for (size_t i = 0; i < slices.size(); ++i) {
      const std::array addresses{call.operands[i], call.operands.back() + slices[i].second};
      slices[i].first(CopyOp{}, {addresses, nullptr, call.stream});
    }
  };
}

Routine routine(const kernel::Scale& op, const Operands& operands, Alignments alignments) {
  return map_routine(ScaleOp{op}, operands, alignments);
}

Routine routine(const kernel::Binary& op, const Operands& operands, Alignments alignments) {
  return map_routine(BinaryOp{op.operation}, operands, alignments);
}

Routine routine(const kernel::Dropout& op, const Operands& operands, Alignments alignments) {
  if (op.mask.slice.run != op.mask.slice.whole)
    return sliced_dropout(op.mask, operands, alignments);
  return [op, n = operands[0].elements(), map = Map(operands, alignments)](const Launch& call) {
    map(DropoutOp{{op.mask, n, call.moment}}, call);
  };
}

}  // namespace ppl::cuda
