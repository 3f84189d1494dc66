#pragma once

// Include before Highway. It leaves AVX-512, AVX2 and the compiler's baseline: the sets between
// and above them would only add to the build, and SVE's vectors cannot be members of arrays.
#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
