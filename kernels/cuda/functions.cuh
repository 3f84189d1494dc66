#pragma once

// Each kernel::Function and its derivative, on a pack.

#include <cmath>
#include <numbers>

#include "kernels/cuda/access.cuh"
#include "kernels/map.h"

namespace ppl::cuda {

inline constexpr float root_half = 1 / std::numbers::sqrt2;
inline constexpr float normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

// gelu_tanh(x) = x * sigmoid(gelu_linear * x + gelu_cubic * x^3), as 1 + tanh(u) = 2 sigmoid(2u).
inline constexpr float gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr float gelu_cubic = 0.044715F * gelu_linear;

// expf may be 2 ulp off, and this is within 1: exp(x) = 2^n exp(r), with |r| <= ln(2) / 2.
__device__ inline float accurate_exp(float x) {
  constexpr float ln2_high = std::numbers::ln2;
  constexpr float ln2_low = std::numbers::ln2 - ln2_high;
  if (!(fabsf(x) < 128)) return expf(x);  // 0, infinity or NaN.
  const float n = rintf(x * std::numbers::log2e_v<float>);
  const float r = fmaf(n, -ln2_low, fmaf(n, -ln2_high, x));
  const float tail = fmaf(r, fmaf(r, fmaf(r, 1.F / 5040, 1.F / 720), 1.F / 120), 1.F / 24);
  const float series = fmaf(r, fmaf(r, fmaf(r, fmaf(r, tail, 1.F / 6), 0.5F), 1.F), 1.F);
  return ldexpf(series, static_cast<int>(n));
}

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// The slope is even, and 1 - s does not cancel on the negative side.
__device__ inline float sigmoid_slope(float x) {
  const float s = sigmoid(-fabsf(x));
  return s * (1 - s);
}

// The slope of x * s, where s is the sigmoid of something whose own slope is `inner`.
__device__ inline float gated_slope(float x, float s, float inner) {
  return fmaf(x * inner, s * (1 - s), s);
}

__device__ inline float gelu_gate(float x) {
  return sigmoid(x * fmaf(x * x, gelu_cubic, gelu_linear));
}

__device__ inline float gelu_tanh_slope(float x) {
  return gated_slope(x, gelu_gate(x), fmaf(x * x, 3 * gelu_cubic, gelu_linear));
}

__device__ inline float normal_below(float x) { return fmaf(erff(x * root_half), 0.5F, 0.5F); }

__device__ inline float gelu_slope(float x) {
  return fmaf(x * normal_peak, expf(-0.5F * x * x), normal_below(x));
}

// A NaN stays one.
__device__ inline float relu_slope(float x) { return x > 0 ? 1.F : x <= 0 ? 0.F : x; }

__device__ inline Pack<> apply(kernel::Function function, const Pack<>& xs) {
  using kernel::Function;
  switch (function) {
    case Function::exp: return each([](float x) { return accurate_exp(x); }, xs);
    case Function::log: return each([](float x) { return logf(x); }, xs);
    case Function::sqrt: return each([](float x) { return sqrtf(x); }, xs);
    case Function::rsqrt: return each([](float x) { return rsqrtf(x); }, xs);
    case Function::tanh: return each([](float x) { return tanhf(x); }, xs);
    case Function::sigmoid: return each([](float x) { return sigmoid(x); }, xs);
    case Function::relu: return each([](float x) { return x < 0 ? 0.F : x; }, xs);
    case Function::silu: return each([](float x) { return x * sigmoid(x); }, xs);
    case Function::gelu: return each([](float x) { return x * normal_below(x); }, xs);
    case Function::gelu_tanh: break;
  }
  return each([](float x) { return x * gelu_gate(x); }, xs);
}

__device__ inline Pack<> slopes(kernel::Function function, const Pack<>& xs) {
  using kernel::Function;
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

}  // namespace ppl::cuda
