#include <cmath>

#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/row_loops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ppl::cpu::HWY_NAMESPACE {
namespace {

// Combines term(at) over n elements, lane by lane. Two chains halve the wait for each result.
template <class Term, class Combine>
HWY_INLINE Vector reduce(int64_t n, float identity, const Term& term, const Combine& combine) {
  Vector current = all(identity);
  Vector other = all(identity);
  for_vectors(n, [&](auto at) {
    const Vector next = combine(current, at.padded(term(at), identity));
    current = other;
    other = next;
  });
  return combine(current, other);
}

template <class Term>
HWY_INLINE float sum_of(int64_t n, const Term& term) {
  return sum_lanes(reduce(n, 0, term, [](Vector a, Vector b) { return a + b; }));
}

template <class Term>
HWY_INLINE float mean_of(int64_t n, const Term& term) {
  return sum_of(n, term) / static_cast<float>(n);
}

// What to subtract from a row so that no exponential overflows. It may pass over a NaN, which the
// exponentials then carry.
float safe_shift(Pointer x, int64_t n) {
  const Vector maxima = reduce(
      n, -infinity, [=](auto at) { return at.load(x); },
      [](Vector a, Vector b) { return hn::Max(a, b); });
  const float maximum = hn::GetLane(hn::MaxOfLanes(Floats(), maxima));
  return std::isinf(maximum) ? 0 : maximum;
}

// Rows that are read side by side, so that several lines are on their way from memory.
constexpr int64_t rows_at_once = 8;

// Calls body(first, rows) for `count` rows, with an array of one or of `rows_at_once` pointers.
template <DType dtype, class Body>
HWY_INLINE void for_row_groups(Matrix x, int64_t count, const Body& body) {
  const auto row = [&](int64_t i) { return Pointer(x.first.address, dtype) + i * x.row_stride; };
  int64_t first = 0;
  for (; first + rows_at_once <= count; first += rows_at_once) {
    std::array<Pointer, rows_at_once> rows;
#pragma GCC unroll 8
    for (int64_t i = 0; i < rows_at_once; ++i) rows[i] = row(first + i);
    body(first, rows);
  }
  for (; first < count; ++first) body(first, std::array{row(first)});
}

template <DType dtype>
HWY_FLATTEN void dots_of(float* x, Matrix matrix, int64_t count, int64_t n, float* y) {
  for_row_groups<dtype>(matrix, count,
                        [&]<size_t m>(int64_t first, const std::array<Pointer, m>& rows) HWY_ATTR {
                          std::array<Vector, m> sums;
                          sums.fill(all(0));
                          for_vectors(n, [&](auto at) HWY_ATTR {
                            const Vector own = at.load(x);
#pragma GCC unroll 8
                            for (size_t i = 0; i < m; ++i)
                              sums[i] = hn::MulAdd(own, at.load(rows[i]), sums[i]);
                          });
                          for (size_t i = 0; i < m; ++i) y[first + i] = sum_lanes(sums[i]);
                        });
}

template <DType dtype>
HWY_FLATTEN void add_rows_of(float* x, Matrix matrix, int64_t count, int64_t n, float* y) {
  for_row_groups<dtype>(matrix, count,
                        [&]<size_t m>(int64_t first, const std::array<Pointer, m>& rows) HWY_ATTR {
                          for_vectors(n, [&](auto at) HWY_ATTR {
                            Vector sum = at.load(y);
#pragma GCC unroll 8
                            for (size_t i = 0; i < m; ++i)
                              sum = hn::MulAdd(all(x[first + i]), at.load(rows[i]), sum);
                            at.store(y, sum);
                          });
                        });
}

// A row, normalized as it is read.
struct Normalized {
  Normalized(kernel::Normalization by, Pointer x, int64_t n) : x(x) {
    if (by.centered) mean = mean_of(n, [=](auto at) { return at.load(x); });
    const float variance = mean_of(n, [=, center = mean](auto at) {
      const Vector deviation = at.load(x) - all(center);
      return deviation * deviation;
    });
    scale = 1 / std::sqrt(variance + by.eps);
  }

  template <class At>
  HWY_INLINE Vector operator()(At at) const {
    return (at.load(x) - all(mean)) * all(scale);
  }

  Pointer x;
  float mean = 0;
  float scale = 1;
};

class Loops final : public RowLoops {
 public:
  float sum(Pointer x, int64_t n) const override {
    return sum_of(n, [=](auto at) { return at.load(x); });
  }

  float dot(Pointer a, Pointer b, int64_t n) const override {
    return sum_of(n, [=](auto at) { return at.load(a) * at.load(b); });
  }

  void dots(float* x, Matrix rows, int64_t count, int64_t n, float* y) const override {
    (rows.first.dtype == DType::f32 ? dots_of<DType::f32> : dots_of<DType::bf16>)(x, rows, count, n,
                                                                                  y);
  }

  void add_rows(float* x, Matrix rows, int64_t count, int64_t n, float* y) const override {
    (rows.first.dtype == DType::f32 ? add_rows_of<DType::f32>
                                    : add_rows_of<DType::bf16>)(x, rows, count, n, y);
  }

  void add_scaled(std::span<const ScaledRow> terms, Pointer y, int64_t n) const override {
    for_vectors(n, [=](auto at) {
      Vector sum = all(0);
      for (const auto& [x, factor] : terms) sum = hn::MulAdd(all(factor), at.load(x), sum);
      at.store(y, sum);
    });
  }

  float log_sum_exp(Pointer x, int64_t n) const override {
    const float shift = safe_shift(x, n);
    return shift + std::log(sum_of(n, [=](auto at) { return quick_exp(at.load(x) - all(shift)); }));
  }

  void softmax(Pointer x, Pointer y, float* scratch, int64_t n) const override {
    const float shift = safe_shift(x, n);
    const float total = sum_of(n, [=](auto at) {
      const Vector weight = quick_exp(at.load(x) - all(shift));
      at.store(scratch, weight);
      return weight;
    });
    for_vectors(n, [=](auto at) { at.store(y, at.load(scratch) * all(1 / total)); });
  }

  void softmax_grad(Pointer dy, Pointer y, Pointer dx, int64_t n) const override {
    const float mean = dot(dy, y, n);
    for_vectors(n, [=](auto at) { at.store(dx, at.load(y) * (at.load(dy) - all(mean))); });
  }

  void scaled_exp(Pointer x, float shift, float factor, Pointer y, int64_t n) const override {
    for_vectors(n, [=](auto at) { at.store(y, quick_exp(at.load(x) - all(shift)) * all(factor)); });
  }

  void norm(kernel::Normalization by, Pointer x, Pointer weight, Pointer bias, Pointer y,
            int64_t n) const override {
    const Normalized unit(by, x, n);
    for_vectors(n, [=](auto at) {
      const Vector w = at.load(weight);
      at.store(y, bias ? hn::MulAdd(unit(at), w, at.load(bias)) : unit(at) * w);
    });
  }

  // With g = dy * weight: dx = scale * (g - mean(g) - unit * mean(g * unit)), where mean(g) is
  // there only if the row was centered.
  void norm_grad(kernel::Normalization by, NormGradRow row, int64_t n) const override {
    const Normalized unit(by, row.x, n);
    if (float* sums = row.weight_sums) {
      for_vectors(n, [=](auto at) {
        at.store(sums, hn::MulAdd(at.load(row.dy), unit(at), at.load(sums)));
      });
    }
    if (float* sums = row.bias_sums)
      for_vectors(n, [=](auto at) { at.store(sums, at.load(sums) + at.load(row.dy)); });
    if (!row.dx) return;

    const auto g = [=](auto at) { return at.load(row.dy) * at.load(row.weight); };
    const float offset = by.centered ? mean_of(n, g) : 0;
    const float along = mean_of(n, [=](auto at) { return g(at) * unit(at); });
    for_vectors(n, [=](auto at) {
      const Vector grad =
          hn::NegMulAdd(unit(at), all(along), g(at) - all(offset)) * all(unit.scale);
      at.store(row.dx, row.addend ? rounded(grad, row.dx.dtype) + at.load(row.addend) : grad);
    });
  }

  void rotate(kernel::Rope op, Pointer x, Pointer angles, Pointer y, int64_t n) const override {
    const int64_t half = n / 2;
    for_vectors(half, [=](auto at) {
      const Vector cos = at.load(angles);
      const Vector sin = at.load(angles + half) * all(op.inverse ? -1 : 1);
      const Vector first = at.load(x);
      const Vector second = at.load(x + half);
      at.store(y, hn::NegMulAdd(second, sin, first * cos));
      at.store(y + half, hn::MulAdd(first, sin, second * cos));
    });
  }
};

const RowLoops* loops() {
  static constexpr Loops instance;
  return &instance;
}

}  // namespace
}  // namespace ppl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ppl::cpu {

const RowLoops& row_loops() {
  static const RowLoops* const chosen = PPL_FOR_THIS_PROCESSOR(loops)();
  return *chosen;
}

}  // namespace ppl::cpu
#endif
