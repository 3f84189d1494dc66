// What all the loops are written with. Highway includes it once for each instruction set, which
// is why it has a toggling guard.
#if defined(PPL_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PPL_VECTORS_INL
#undef PPL_VECTORS_INL
#else
#define PPL_VECTORS_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cstring>
#include <limits>
#include <numbers>

#include "kernels/cpu/pointer.h"

HWY_BEFORE_NAMESPACE();
namespace ppl::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using Vector = hn::Vec<Floats>;

inline constexpr int64_t lanes = hn::MaxLanes(Floats());
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector all(float x) { return hn::Set(Floats(), x); }
HWY_INLINE auto bits_of(Vector x) { return hn::BitCast(Words(), x); }
HWY_INLINE Vector from_bits(hn::Vec<Words> bits) { return hn::BitCast(Floats(), bits); }

// By halves. The order of Highway's own sum, and so its rounding, differs between its releases.
template <class Tag = Floats>
HWY_INLINE float sum_lanes(hn::Vec<Tag> x) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(Tag()) > 1) {
    using Half = hn::Half<Tag>;
    return sum_lanes<Half>(hn::LowerHalf(Half(), x) + hn::UpperHalf(Half(), x));
  }
#endif
  return hn::GetLane(x);
}

HWY_INLINE Vector from_bf16(hn::Vec<Halves> halves) {
  return from_bits(hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
}

// Like `narrow`. Highway's conversion truncates.
HWY_INLINE hn::Vec<Halves> to_bf16_with_denormals(Vector x) {
  const auto odd = hn::And(hn::ShiftRight<16>(bits_of(x)), hn::Set(Words(), 1));
  const auto nearest = hn::Add(hn::Add(bits_of(x), hn::Set(Words(), 0x7fff)), odd);
  const auto quiet = hn::Or(bits_of(x), hn::Set(Words(), 0x400000));
  const auto words = hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(x)), quiet, nearest);
  return hn::TruncateTo(Halves(), hn::ShiftRight<16>(words));
}

// For results of arithmetic, which are never denormal.
HWY_INLINE hn::Vec<Halves> to_bf16(Vector x) {
#if HWY_TARGET == HWY_AVX3_DL
  __m256i halves;
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(x.raw));
  return {halves};
#else
  return to_bf16_with_denormals(x);
#endif
}

static_assert(dtype_traits.size() == 3, "the loops take any float that is not fp32 for bf16");

// What storing x in this dtype and loading it again would give.
HWY_INLINE Vector rounded(Vector x, DType dtype) {
  return dtype == DType::f32 ? x : from_bf16(to_bf16(x));
}

// A vector's worth of elements, at the same place in each operand.
struct Whole {
  int64_t index;

  HWY_INLINE Vector load(Pointer from) const {
    if (from.dtype == DType::f32) return hn::LoadU(Floats(), from.as<float>() + index);
    return from_bf16(hn::LoadU(Halves(), from.as<uint16_t>() + index));
  }

  HWY_INLINE void store(Pointer to, Vector x) const {
    if (to.dtype == DType::f32) return hn::StoreU(x, Floats(), to.as<float>() + index);
    hn::StoreU(to_bf16(x), Halves(), to.as<uint16_t>() + index);
  }

  // x, with `filler` in the lanes past the end.
  HWY_INLINE static Vector padded(Vector x, float /*filler*/) { return x; }
};

// The fewer elements at the end of a row. It touches no memory past them.
struct Rest {
  int64_t index;
  int64_t count;

  HWY_NOINLINE Vector load(Pointer from) const {
    std::array<float, lanes> buffer{};
    for (int64_t i = 0; i < count; ++i) buffer[i] = from.get(index + i);
    return hn::LoadU(Floats(), buffer.data());
  }

  HWY_NOINLINE void store(Pointer to, Vector x) const {
    std::array<float, lanes> buffer;
    hn::StoreU(rounded(x, to.dtype), Floats(), buffer.data());
    for (int64_t i = 0; i < count; ++i) to.set(index + i, buffer[i]);
  }

  HWY_INLINE Vector padded(Vector x, float filler) const {
    return hn::IfThenElse(hn::FirstN(Floats(), count), x, all(filler));
  }
};

// Calls body(at) with each Whole of n elements, and then with the Rest.
template <class Body>
HWY_INLINE void for_vectors(int64_t n, const Body& body) {
  int64_t i = 0;
  for (; i + lanes <= n; i += lanes) body(Whole{i});
  if (i < n) body(Rest{i, n - i});
}

// Within two units in the last place. Gives 0 below 2e-38 and infinity on overflow, and keeps a
// NaN; Highway's Exp gives small numbers for those last two.
HWY_INLINE Vector exp(Vector x) {
  // x = n log 2 + r. Adding 1.5 * 2^23 rounds n to an integer in the lowest bits, where the 126
  // makes it the exponent field of 2^(n - 1). That of 2^n would overflow before the result does.
  const Vector shifter = all(0x1.8p23F + 126);
  const Vector shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), shifter);
  const Vector n = shifted - shifter;
  Vector r = hn::NegMulAdd(n, all(0x1.63p-1F), x);  // The first bits of log 2, so this is exact.
  r = hn::NegMulAdd(n, all(-2.12194440e-4F), r);

  // Taylor's series of 2 exp(r), two terms at a time: loops wait on this chain of results.
  const Vector square = r * r;
  Vector series = hn::MulAdd(r, all(2.F / 5040), all(2.F / 720));
  series = hn::MulAdd(series, square, hn::MulAdd(r, all(2.F / 120), all(2.F / 24)));
  series = hn::MulAdd(series, square, hn::MulAdd(r, all(2.F / 6), all(1)));
  series = hn::MulAdd(series, square, hn::MulAdd(r, all(2), all(2)));

  const Vector y = series * from_bits(hn::ShiftLeft<23>(bits_of(shifted)));
  return hn::IfThenElse(x > all(89), all(infinity), hn::IfThenZeroElse(x < all(-87), y));
}

HWY_INLINE Vector tanh(Vector x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(Floats(), x)); }

// For weights and gates. It rounds x / log 2, and so may be as far off as if x had been rounded.
HWY_INLINE Vector quick_exp(Vector x) {
#if HWY_TARGET <= HWY_AVX3
  const Vector power = x * all(std::numbers::log2e_v<float>);
  const Vector f{_mm512_reduce_ps(power.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  // The minimax polynomial of 2^f on [0, 1], within 1e-7.
  const Vector square = f * f;
  Vector series = hn::MulAdd(f, all(0.00186713052F), all(0.00901702885F));
  series = hn::MulAdd(series, square, hn::MulAdd(f, all(0.0557999127F), all(0.240164444F)));
  series = hn::MulAdd(series, square, hn::MulAdd(f, all(0.693151295F), all(1)));
  return {_mm512_scalef_ps(series.raw, power.raw)};
#else
  return exp(x);
#endif
}

}  // namespace ppl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
