#pragma once

// Include before Highway. It leaves two kinds of AVX-512, AVX2 and the compiler's baseline: the
// other sets would only add to the build, and SVE's vectors cannot be members of arrays.
// Highway has no set for bf16, so instructions() allows HWY_AVX3_DL only where it has that too.
#define HWY_WANT_AVX3_DL
#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3_DL - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
