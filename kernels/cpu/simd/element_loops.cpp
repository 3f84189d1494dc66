#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/simd/targets.h"
#include "kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/element_loops.cpp"
#include <hwy/foreach_target.h>

// After foreach_target.h, so that each instruction set gets its own.

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ppl::cpu::HWY_NAMESPACE {
namespace {

using kernel::Arithmetic;
using kernel::Comparison;
using kernel::Function;
using Integers = hn::RebindToSigned<Floats>;

HWY_INLINE auto integers_in(Vector x) { return hn::BitCast(Integers(), x); }
HWY_INLINE Vector holding(hn::Vec<Integers> x) { return hn::BitCast(Floats(), x); }

// Neg would flip the sign of a NaN, and the compiler chooses which of two NaNs a product keeps.
HWY_INLINE Vector sigmoid(Vector x) { return all(1) / (all(1) + quick_exp(all(0) - x)); }

// The derivative of x * s, where s = sigmoid(u) and `slope` is that of u.
HWY_INLINE Vector gated_slope(Vector x, Vector s, Vector slope) {
  return hn::MulAdd(x * slope, s * (all(1) - s), s);
}

// Highway's logarithm is defined for finite positive numbers only.
HWY_INLINE Vector log(Vector x) {
  Vector y = hn::IfThenElse(x < all(infinity), hn::Log(Floats(), x), x);
  y = hn::IfThenElse(x == all(0), all(-infinity), y);
  return hn::IfThenElse(x < all(0), all(std::numeric_limits<float>::quiet_NaN()), y);
}

HWY_INLINE Vector bell(Vector x) { return exp(all(-0.5F) * x * x); }

// The normal distribution's, within 1e-7 (Abramowitz and Stegun, 7.1.26).
HWY_INLINE Vector cumulative(Vector x) {
  const Vector t =
      all(1) / hn::MulAdd(hn::Abs(x), all(0.3275911F / std::numbers::sqrt2_v<float>), all(1));
  Vector series = all(1.061405429F);
  for (const float c : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::MulAdd(series, t, all(c));
  }
  const Vector tail = all(0.5F) * series * t * bell(x);
  return hn::IfThenElse(x < all(0), tail, all(1) - tail);
}

// gelu_tanh(x) = x * sigmoid(gelu_linear * x + gelu_cubic * x^3), as 1 + tanh(u) = 2 sigmoid(2u).
constexpr float gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr float gelu_cubic = 0.044715F * gelu_linear;

HWY_INLINE Vector gelu_gate(Vector x) {
  return sigmoid(x * hn::MulAdd(x * x, all(gelu_cubic), all(gelu_linear)));
}

// Calls body(std::integral_constant) for the one of the `choices` that `chosen` is, so that each
// gets a loop of its own.
template <auto... choices, class Body>
HWY_INLINE void specialize(auto chosen, const Body& body) {
  ((chosen == choices ? body(std::integral_constant<decltype(choices), choices>()) : void()), ...);
}

template <class Body>
HWY_INLINE void specialize_function(Function f, const Body& body) {
  using enum Function;
  specialize<exp, log, sqrt, rsqrt, tanh, sigmoid, relu, silu, gelu, gelu_tanh>(f, body);
}

HWY_INLINE Vector apply(Arithmetic op, Vector a, Vector b) {
  switch (op) {
    case Arithmetic::add: return a + b;
    case Arithmetic::subtract: return a - b;
    case Arithmetic::multiply: return a * b;
    case Arithmetic::multiply_no_nan: return hn::IfThenZeroElse(b == all(0), a * b);
    case Arithmetic::maximum: return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(b)), b, a);
    case Arithmetic::minimum: return hn::IfThenElse(hn::Or(b < a, hn::IsNaN(b)), b, a);
    case Arithmetic::divide:
    case Arithmetic::floor_divide:
    case Arithmetic::modulo: break;
  }
  return a / b;
}

// Gives a mask. Highway orders integers by `<` alone.
template <class V>
HWY_INLINE auto holds(Comparison comparison, V a, V b) {
  switch (comparison) {
    case Comparison::less: return a < b;
    case Comparison::less_equal: return hn::Or(a < b, a == b);
    case Comparison::equal: return a == b;
    case Comparison::not_equal: break;
  }
  return hn::Not(a == b);
}

HWY_INLINE Vector apply(Function f, Vector x) {
  switch (f) {
    case Function::exp: return exp(x);
    case Function::log: return log(x);
    case Function::sqrt: return hn::Sqrt(x);
    case Function::rsqrt: return all(1) / hn::Sqrt(x);
    case Function::tanh: return tanh(x);
    case Function::sigmoid: return sigmoid(x);
    case Function::relu: return hn::IfThenZeroElse(x < all(0), x);
    case Function::silu: return x * sigmoid(x);
    case Function::gelu: return x * cumulative(x);
    case Function::gelu_tanh: break;
  }
  return x * gelu_gate(x);
}

// The derivative of the sigmoid, in a form that does not cancel for large x.
HWY_INLINE Vector sigmoid_slope(Vector x) {
  const Vector s = sigmoid(hn::Neg(hn::Abs(x)));
  return s * (all(1) - s);
}

HWY_INLINE Vector slope_at(Function f, Vector x) {
  constexpr float density = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  switch (f) {
    case Function::exp: return exp(x);
    case Function::log: return all(1) / x;
    case Function::sqrt: return all(0.5F) / hn::Sqrt(x);
    case Function::rsqrt: return all(-0.5F) / (x * hn::Sqrt(x));
    case Function::tanh: return all(4) * sigmoid_slope(x + x);
    case Function::sigmoid: return sigmoid_slope(x);
    case Function::relu:
      return hn::IfThenElse(x > all(0), all(1), hn::IfThenElseZero(hn::IsNaN(x), x));
    case Function::silu: return gated_slope(x, sigmoid(x), all(1));
    case Function::gelu: return hn::MulAdd(x * all(density), bell(x), cumulative(x));
    case Function::gelu_tanh: break;
  }
  return gated_slope(x, gelu_gate(x), hn::MulAdd(x * x, all(3 * gelu_cubic), all(gelu_linear)));
}

// Writes the words of the counters (first, high), (first + 1, high)..., until it has `count` or a
// few more.
#if HWY_TARGET == HWY_SCALAR

void draw(Philox philox, uint64_t first, uint64_t high, uint32_t* words, int64_t count) {
  for (int64_t i = 0; i < count; i += 4) std::ranges::copy(philox(first + i / 4, high), words + i);
}

#else

// Each lane of 64 bits runs one counter in its lower half, and ignores what is in the upper.
void draw(Philox philox, uint64_t first, uint64_t high, uint32_t* words, int64_t count) {
  const hn::Repartition<uint64_t, Words> wide;
  const auto upper = [](auto x) { return hn::ShiftRight<32>(x); };
  const auto times = [](auto x, uint32_t multiplier) {
    return hn::MulEven(hn::BitCast(Words(), x), hn::Set(Words(), multiplier));
  };
  const auto join = [&](auto low, auto next) {
    return hn::Or(hn::And(low, hn::Set(wide, 0xffffffff)), hn::ShiftLeft<32>(next));
  };
  for (int64_t i = 0; i < count; i += 2 * lanes) {
    const auto low = hn::Add(hn::Iota(wide, 0), hn::Set(wide, first + i / 4));
    std::array c{low, upper(low), hn::Set(wide, high), hn::Set(wide, high >> 32)};
    std::array key{philox.key, philox.key >> 32};
#pragma GCC unroll 10
    for (int round = 0; round < Philox::rounds; ++round) {
      const auto a = times(c[0], Philox::multipliers[0]);
      const auto b = times(c[2], Philox::multipliers[1]);
      c = {upper(b) ^ (c[1] ^ hn::Set(wide, key[0])), b, upper(a) ^ (c[3] ^ hn::Set(wide, key[1])),
           a};
      key = {key[0] + Philox::key_steps[0], key[1] + Philox::key_steps[1]};
    }
    hn::StoreInterleaved2(join(c[0], c[1]), join(c[2], c[3]), wide,
                          reinterpret_cast<uint64_t*>(words + i));
  }
}

#endif

// Turns pairs of words into pairs of normal numbers, in place (Box and Muller).
void turn_normal(const kernel::RandomNormal& op, uint32_t* words, int64_t count) {
  const auto as_signed = [](auto x) {
    return hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Words>(), x));
  };
  for (int64_t i = 0; i < count; i += 2 * lanes) {
    hn::Vec<Words> a, b;
    hn::LoadInterleaved2(Words(), words + i, a, b);
    // A word above 2^31 gives the draw less 1, which fp32 holds even if the draw is next to 1.
    const Vector x = (as_signed(a) + all(1)) * all(0x1p-32F);
    const Vector logarithm =
        hn::IfThenElse(x > all(0), hn::Log(Floats(), x), hn::Log1p(Floats(), x));
    const Vector radius = all(op.stddev) * hn::Sqrt(all(-2) * logarithm);
    const Vector angle = as_signed(b) * all(0x1p-31F * std::numbers::pi_v<float>);
    hn::StoreInterleaved2(bits_of(hn::MulAdd(radius, hn::Cos(Floats(), angle), all(op.mean))),
                          bits_of(hn::MulAdd(radius, hn::Sin(Floats(), angle), all(op.mean))),
                          Words(), words + i);
  }
}

// Calls use(words, done, count) until it has had n words of a stream, from the word `first` on.
// `prepare` first sees each batch from the start of a counter.
template <class Prepare, class Use>
void for_words(Philox philox, uint64_t high, int64_t first, int64_t n, Prepare prepare, Use use) {
  constexpr int64_t batch = 256;
  alignas(64) std::array<uint32_t, batch> words;
  for (int64_t done = 0, count = 0; done < n; done += count) {
    const int64_t skipped = (first + done) % 4;
    count = std::min(batch - skipped, n - done);
    draw(philox, (first + done) / 4, high, words.data(), skipped + count);
    prepare(words.data(), skipped + count);
    use(words.data() + skipped, done, count);
  }
}

template <Arithmetic op>
HWY_NOINLINE void binary_loop(Pointer a, Pointer b, Pointer y, int64_t n) {
  for_vectors(n, [=](auto at) { at.store(y, apply(op, at.load(a), at.load(b))); });
}

template <Function f, bool derivative>
HWY_NOINLINE void unary_loop(Pointer x, Pointer y, int64_t n) {
  for_vectors(n, [=](auto at) {
    at.store(y, derivative ? slope_at(f, at.load(x)) : apply(f, at.load(x)));
  });
}

void swiglu_loop(const Pointer* operands, int64_t n) {
  for_vectors(n, [gate = operands[0], up = operands[1], y = operands[2]](auto at) {
    const Vector x = at.load(gate);
    at.store(y, x * sigmoid(x) * at.load(up));
  });
}

void swiglu_grad_loop(const Pointer* operands, int64_t n) {
  for_vectors(n, [dy = operands[0], gate = operands[1], up = operands[2], dgate = operands[3],
                  dup = operands[4]](auto at) {
    const Vector grad = at.load(dy);
    const Vector x = at.load(gate);
    const Vector s = sigmoid(x);
    at.store(dgate, grad * at.load(up) * gated_slope(x, s, all(1)));
    at.store(dup, grad * (x * s));
  });
}

void gelu_grad_loop(const Pointer* operands, int64_t n) {
  for_vectors(n, [dy = operands[0], x = operands[1], dx = operands[2]](auto at) {
    at.store(dx, at.load(dy) * slope_at(Function::gelu_tanh, at.load(x)));
  });
}

class Loops final : public ElementLoops {
 public:
  void copy(Pointer x, Pointer y, int64_t n) const override {
    if (x.dtype == y.dtype) {
      std::memmove(y.address, x.address, n * size_of(x.dtype));
    } else if (y.dtype == DType::f32) {
      for_vectors(n, [=](auto at) { at.store(y, at.load(x)); });
    } else {
      int64_t i = 0;
      for (; i + lanes <= n; i += lanes) {
        hn::StoreU(to_bf16_with_denormals(Whole{i}.load(x)), Halves(), y.as<uint16_t>() + i);
      }
      for (; i < n; ++i) y.set(i, x.get(i));
    }
  }

  void repeat(uint32_t bits, Pointer y, int64_t n) const override {
    const Pointer floats = y.as<float>();
    for_vectors(n, [=](auto at) { at.store(floats, from_bits(hn::Set(Words(), bits))); });
  }

  void binary(Arithmetic op, Pointer a, Pointer b, Pointer y, int64_t n) const override {
    using enum Arithmetic;
    specialize<add, subtract, multiply, divide, multiply_no_nan, maximum, minimum>(
        op, [&](auto own) HWY_ATTR { binary_loop<own>(a, b, y, n); });
  }

  void unary(Function f, Pointer x, Pointer y, int64_t n) const override {
    specialize_function(f, [&](auto own) HWY_ATTR { unary_loop<own, false>(x, y, n); });
  }

  void slope(Function f, Pointer x, Pointer y, int64_t n) const override {
    specialize_function(f, [&](auto own) HWY_ATTR { unary_loop<own, true>(x, y, n); });
  }

  void integer_binary(Arithmetic op, Pointer a, Pointer b, Pointer y, int64_t n) const override {
    for (int64_t i = 0; i < n; ++i) {
      const int32_t result = integer_arithmetic(op, std::bit_cast<int32_t>(a.as<float>()[i]),
                                                std::bit_cast<int32_t>(b.as<float>()[i]));
      y.as<float>()[i] = std::bit_cast<float>(result);
    }
  }

  void compare(Comparison comparison, bool of_floats, Pointer a, Pointer b, Pointer y,
               int64_t n) const override {
    const Pointer flags = y.as<float>();
    for_vectors(n, [=](auto at) {
      const Vector left = at.load(a);
      const Vector right = at.load(b);
      const auto mask = of_floats ? hn::RebindMask(Integers(), holds(comparison, left, right))
                                  : holds(comparison, integers_in(left), integers_in(right));
      at.store(flags, holding(hn::IfThenElseZero(mask, hn::Set(Integers(), 1))));
    });
  }

  void select(Pointer condition, Pointer a, Pointer b, Pointer y, int64_t n) const override {
    const Pointer flags = condition.as<float>();
    for_vectors(n, [=](auto at) {
      const auto is_zero = integers_in(at.load(flags)) == hn::Zero(Integers());
      at.store(y, hn::IfThenElse(hn::RebindMask(Floats(), is_zero), at.load(b), at.load(a)));
    });
  }

  void to_floats(Pointer x, Pointer y, int64_t n) const override {
    for_vectors(n, [=](auto at) { at.store(y, hn::ConvertTo(Floats(), integers_in(at.load(x)))); });
  }

  void to_integers(Pointer x, Pointer y, int64_t n) const override {
    for (int64_t i = 0; i < n; ++i) y.set(i, std::bit_cast<float>(kernel::to_integer(x.get(i))));
  }

  ProgramLoop find_loop(const kernel::MapProgram& program) const override {
    if (program == *kernel::swiglu().program) return swiglu_loop;
    if (program == *kernel::swiglu_grad().program) return swiglu_grad_loop;
    return program == *kernel::unary_grad(Function::gelu_tanh).program ? gelu_grad_loop : nullptr;
  }

  void dropout_factors(const kernel::Mask& mask, int64_t step, int64_t first, float* factors,
                       int64_t n) const override {
    const auto threshold = static_cast<uint32_t>(static_cast<double>(mask.rate) * 0x1p32);
    const float kept = 1 / (1 - mask.rate);
    for_words(
        {mask.key}, step, first, n, [](uint32_t* /*words*/, int64_t /*count*/) {},
        [=](const uint32_t* words, int64_t done, int64_t count) {
          int64_t i = 0;
          for (; i + lanes <= count; i += lanes) {
            const auto dropped = hn::LoadU(Words(), words + i) < hn::Set(Words(), threshold);
            Whole{done + i}.store(factors,
                                  hn::IfThenZeroElse(hn::RebindMask(Floats(), dropped), all(kept)));
          }
          for (; i < count; ++i) factors[done + i] = words[i] < threshold ? 0 : kept;
        });
  }

  void normals(const kernel::RandomNormal& op, int64_t first, float* y, int64_t n) const override {
    for_words(
        {op.key}, 0, first, n,
        [&](uint32_t* words, int64_t count) { turn_normal(op, words, count); },
        [=](const uint32_t* words, int64_t done, int64_t count) {
          std::memcpy(y + done, words, count * sizeof *y);
        });
  }

  void adamw(const AdamWFactors& factors, float clip, float* gradient, float* weight, float* mean,
             float* variance, Pointer copy, int64_t n) const override {
    for_vectors(n, [=, f = factors](auto at) {
      const Vector g = at.load(gradient) * all(clip);
      const Vector m = hn::MulAdd(g - at.load(mean), all(f.mean_rate), at.load(mean));
      const Vector v = hn::MulAdd(g * all(f.variance_rate), g, at.load(variance) * all(f.beta2));
      const Vector root = hn::MulAdd(hn::Sqrt(v), all(f.root_correction), all(f.eps));
      const Vector w = hn::NegMulAdd(m / root, all(f.step_size), at.load(weight) * all(f.decay));
      at.store(gradient, all(0));
      at.store(mean, m);
      at.store(variance, v);
      at.store(weight, w);
      if (copy) at.store(copy, w);
    });
  }
};

const ElementLoops* loops() {
  static constexpr Loops instance;
  return &instance;
}

}  // namespace
}  // namespace ppl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ppl::cpu {

const ElementLoops& element_loops() {
  static const ElementLoops* const chosen = PPL_FOR_THIS_PROCESSOR(loops)();
  return *chosen;
}

}  // namespace ppl::cpu
#endif
