#pragma once

// What cases are made of.

#include <limits>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tests/kernels/cases.h"

namespace ppl::testing {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

// Inputs are of order 1, and one rounding in fp32 is 6e-8 of its result.
inline constexpr Tolerance exact{};
// A few roundings, of terms that may cancel.
inline constexpr Tolerance formula{1e-6, 1e-6};
// The exponent reaches 30 and is itself rounded. Small results are as precise as large ones.
inline constexpr Tolerance exponential{5e-6, 1e-30};
// A sum's error is a random walk of n roundings, each of a partial sum near sqrt(n).
inline Tolerance sum_of(int64_t n) { return {1e-6, 2e-7 * static_cast<double>(n + 4)}; }
// Three sums in a row, with an exponential between them.
inline constexpr Tolerance attention_fp32{1e-5, 1e-5};
// Each weight may be rounded by 2^-8, and the weighted terms come to about 4 in magnitude.
inline constexpr Tolerance attention_bf16{0x1p-8, 0x1p-6};
// Dividing by the deviation magnifies the rounding of a mean, which is a sum itself.
inline constexpr Tolerance normalized{1e-5, 1e-5};
// In bf16 a norm's gradient, which is below 8, is rounded before the addend can cancel it.
inline Tolerance normalized_and_added(DType dtype) {
  return dtype == DType::f32 ? normalized : Tolerance{0, 0x1p-6};
}

// The global indices of dropout pass 2^32, and the step has a high word.
inline constexpr LaunchContext late{
    .step = (int64_t{1} << 32) + 3, .microbatch = 3'000'000'001, .rank = 11};

struct Operand {
  Tensor tensor;
  Values values;
};

Tensor dense(DType dtype, const Shape& shape);

// A slice of a tensor that is longer along each axis.
Tensor sliced(DType dtype, const Shape& shape);

// The same shape, with two axes swapped in memory.
Tensor swapped(Tensor (*layout)(DType, const Shape&), DType dtype, Shape shape, size_t axis);

Tensor repeated(Tensor tensor, size_t axis);

// Rounds the values to the dtype, and repeats them along the axes of stride 0.
Operand holding(const Tensor& tensor, const Values& values);

Operand output(DType dtype, const Shape& shape);
Operand with(Operand operand, size_t index, double value);

// x -> x * factor + offset, the product rounded to fp32 first.
kernel::Map affine(float factor, float offset = 0);

// The same results, by a program that no device recognizes.
kernel::Map disguised(const kernel::Map& map);

class CaseBuilder {
 public:
  Operand random(const Tensor& tensor, double low = -2, double high = 2);

  const Case& add(const std::string& name, const kernel::Operation& operation, Tolerance tolerance,
                  const std::vector<Operand>& operands, const LaunchContext& context = {});

  std::vector<Case> take() { return std::move(cases_); }

 private:
  std::mt19937 engine_{1};
  std::vector<Case> cases_;
};

}  // namespace ppl::testing
