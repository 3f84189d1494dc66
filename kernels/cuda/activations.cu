// Functions of one element, and their gradients.

#include <cmath>
#include <numbers>

#include "kernels/cuda/map.cuh"

namespace ppl::cuda {
namespace {

using kernel::Function;

constexpr float root_half = 1 / std::numbers::sqrt2;
constexpr float normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

// gelu_tanh(x) = x * sigmoid(gelu_linear * x + gelu_cubic * x^3), as 1 + tanh(u) = 2 sigmoid(2u).
constexpr float gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr float gelu_cubic = 0.044715F * gelu_linear;

// expf may be 2 ulp off, and this is within 1: exp(x) = 2^n exp(r), with |r| <= ln(2) / 2.
__device__ float accurate_exp(float x) {
  constexpr float ln2_high = std::numbers::ln2;
  constexpr float ln2_low = std::numbers::ln2 - ln2_high;
  if (!(fabsf(x) < 128)) return expf(x);  // 0, infinity or NaN.
  const float n = rintf(x * std::numbers::log2e_v<float>);
  const float r = fmaf(n, -ln2_low, fmaf(n, -ln2_high, x));
  const float tail = fmaf(r, fmaf(r, fmaf(r, 1.F / 5040, 1.F / 720), 1.F / 120), 1.F / 24);
  const float series = fmaf(r, fmaf(r, fmaf(r, fmaf(r, tail, 1.F / 6), 0.5F), 1.F), 1.F);
  return ldexpf(series, static_cast<int>(n));
}

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// The slope is even, and 1 - s does not cancel on the negative side.
__device__ float sigmoid_slope(float x) {
  const float s = sigmoid(-fabsf(x));
  return s * (1 - s);
}

// The slope of x * s, where s is the sigmoid of something whose own slope is `inner`.
__device__ float gated_slope(float x, float s, float inner) {
  return fmaf(x * inner, s * (1 - s), s);
}

__device__ float gelu_gate(float x) { return sigmoid(x * fmaf(x * x, gelu_cubic, gelu_linear)); }

__device__ float gelu_tanh_slope(float x) {
  return gated_slope(x, gelu_gate(x), fmaf(x * x, 3 * gelu_cubic, gelu_linear));
}

__device__ float normal_below(float x) { return fmaf(erff(x * root_half), 0.5F, 0.5F); }

__device__ float gelu_slope(float x) {
  return fmaf(x * normal_peak, expf(-0.5F * x * x), normal_below(x));
}

// A NaN stays one.
__device__ float relu_slope(float x) { return x > 0 ? 1.F : x <= 0 ? 0.F : x; }

struct UnaryOp {
  static constexpr int inputs = 1, outputs = 1;
  Function function;

  template <class X>
  __device__ Packs<1> operator()(int64_t /*offset*/, const X& xs) const {
    const auto with = [&](auto f) { return Packs<1>{each(f, xs)}; };
    switch (function) {
      case Function::exp: return with([](float x) { return accurate_exp(x); });
      case Function::log: return with([](float x) { return logf(x); });
      case Function::sqrt: return with([](float x) { return sqrtf(x); });
      case Function::rsqrt: return with([](float x) { return rsqrtf(x); });
      case Function::tanh: return with([](float x) { return tanhf(x); });
      case Function::sigmoid: return with([](float x) { return sigmoid(x); });
      case Function::relu: return with([](float x) { return x < 0 ? 0.F : x; });
      case Function::silu: return with([](float x) { return x * sigmoid(x); });
      case Function::gelu: return with([](float x) { return x * normal_below(x); });
      case Function::gelu_tanh: break;
    }
    return with([](float x) { return x * gelu_gate(x); });
  }
};

struct UnaryGradOp {
  static constexpr int inputs = 2, outputs = 1;
  Function function;

  template <class X>
  __device__ Pack<> slopes(const X& xs) const {
    switch (function) {
      case Function::exp: return each([](float x) { return expf(x); }, xs);
      case Function::log: return each([](float x) { return 1 / x; }, xs);
      case Function::sqrt: return each([](float x) { return 0.5F * rsqrtf(x); }, xs);
      case Function::rsqrt: return each([](float x) { return -0.5F * rsqrtf(x) * (1 / x); }, xs);
      case Function::tanh: return each([](float x) { return 4 * sigmoid_slope(x + x); }, xs);
      case Function::sigmoid: return each([](float x) { return sigmoid_slope(x); }, xs);
      case Function::relu: return each([](float x) { return relu_slope(x); }, xs);
      case Function::silu: return each([](float x) { return gated_slope(x, sigmoid(x), 1); }, xs);
      case Function::gelu: return each([](float x) { return gelu_slope(x); }, xs);
      case Function::gelu_tanh: break;
    }
    return each([](float x) { return gelu_tanh_slope(x); }, xs);
  }

  template <class X>
  __device__ Packs<1> operator()(int64_t /*offset*/, const X& dys, const X& xs) const {
    const bool selects = function == Function::relu;
    return {each([=](float dy, float slope) { return selects && slope == 0 ? 0.F : dy * slope; },
                 dys, slopes(xs))};
  }
};

struct SwigluOp {
  static constexpr int inputs = 2, outputs = 1;

  template <class X>
  __device__ Packs<1> operator()(int64_t /*offset*/, const X& gates, const X& ups) const {
    return {each([](float gate, float up) { return gate * sigmoid(gate) * up; }, gates, ups)};
  }
};

struct SwigluGradOp {
  static constexpr int inputs = 3, outputs = 2;

  template <class X>
  __device__ Packs<2> operator()(int64_t /*offset*/, const X& dy, const X& gate,
                                 const X& up) const {
    const Pack<> s = pack_of([&](int k) { return sigmoid(gate[k]); });
    return {pack_of([&](int k) { return dy[k] * up[k] * gated_slope(gate[k], s[k], 1); }),
            pack_of([&](int k) { return dy[k] * (gate[k] * s[k]); })};
  }
};

}  // namespace

Routine routine(const kernel::Unary& op, const Operands& operands, Alignments alignments) {
  return map_routine(UnaryOp{op.function}, operands, alignments);
}

Routine routine(const kernel::UnaryGrad& op, const Operands& operands, Alignments alignments) {
  return map_routine(UnaryGradOp{op.function}, operands, alignments);
}

Routine routine(const kernel::Swiglu& /*op*/, const Operands& operands, Alignments alignments) {
  return map_routine(SwigluOp{}, operands, alignments);
}

Routine routine(const kernel::SwigluGrad& /*op*/, const Operands& operands, Alignments alignments) {
  return map_routine(SwigluGradOp{}, operands, alignments);
}

}  // namespace ppl::cuda
