#pragma once

#include <algorithm>
#include <array>

#include "kernels/cpu/core.h"

// Include before Highway. It leaves two kinds of AVX-512, AVX2 and the compiler's baseline: the
// other sets would only add to the build, and SVE's vectors cannot be members of arrays.
#define HWY_WANT_AVX3_DL
#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3_DL - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

// The form of a function that instructions() allows. Highway's own choice would heed no limit, and
// need its library.
#define PPL_FOR_THIS_PROCESSOR(function)                                                     \
  ppl::cpu::choose_form<decltype(&HWY_STATIC_DISPATCH(function))>(                           \
      {&HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function), \
       HWY_CHOOSE_AVX3_DL(function)})

namespace ppl::cpu {

// The forms are in the order of Instructions. Any but the first may be null, where the build
// has no such form.
template <class Function>
Function choose_form(const std::array<Function, 4>& forms) {
  Instructions best = std::min(instructions(), Instructions::avx512_bf16);
#ifdef __x86_64__
  // Highway has no set for bf16. Its nearest needs more, which Cooper Lake lacks.
  if (!__builtin_cpu_supports("avx512vbmi2")) best = std::min(best, Instructions::avx512);
#endif
  auto index = static_cast<size_t>(best);
  while (!forms[index]) --index;
  return forms[index];
}

}  // namespace ppl::cpu
