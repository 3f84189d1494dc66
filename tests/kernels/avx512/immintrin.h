#pragma once

// Stands in for the compiler's header, with plain loops for the intrinsics of the AVX-512 products.
// A masked access touches only its own lanes, as the real one does.

#include <bit>
#include <cstdint>
#include <cstring>

#include "kernels/tensor.h"

template <class T>
using Lanes __attribute__((vector_size(64))) = T;

using __m512 = Lanes<float>;
using __m512i = Lanes<int64_t>;
using __m512bh = Lanes<uint16_t>;
using __mmask16 = uint16_t;
using __mmask32 = uint32_t;

template <class T, class Lane>
Lanes<T> each_lane(Lane lane) {
  Lanes<T> all{};
  for (size_t i = 0; i < sizeof all / sizeof(T); ++i) all[i] = lane(i);
  return all;
}

template <class T>
Lanes<T> load_lanes(uint32_t mask, const void* from) {
  return each_lane<T>([&](size_t i) {
    T lane{};
    if (mask >> i & 1) std::memcpy(&lane, static_cast<const T*>(from) + i, sizeof lane);
    return lane;
  });
}

template <class T>
void store_lanes(void* to, uint32_t mask, Lanes<T> x) {
  for (size_t i = 0; i < sizeof x / sizeof(T); ++i) {
    const T lane = x[i];
    if (mask >> i & 1) std::memcpy(static_cast<T*>(to) + i, &lane, sizeof lane);
  }
}

// Within each piece of 16 bytes, zips four elements of a and of b, from `first` on.
inline __m512i zip_pieces(__m512i a, __m512i b, size_t first) {
  return (__m512i)each_lane<uint16_t>(
      [&](size_t i) { return ((__m512bh)(i % 2 == 0 ? a : b))[i / 8 * 8 + first + i % 8 / 2]; });
}

inline constexpr int _MM_HINT_T1 = 2;
inline void _mm_prefetch(const void* /*address*/, int /*hint*/) {}

inline uint32_t _bzhi_u32(uint32_t x, uint32_t bits) {
  return bits % 256 < 32 ? x & ((1U << bits % 256) - 1) : x;
}

inline __m512 _mm512_setzero_ps() { return __m512{}; }
inline __m512i _mm512_setzero_si512() { return __m512i{}; }
inline __m512i _mm512_set1_epi32(int32_t x) { return (__m512i)(Lanes<int32_t>{} + x); }
inline __m512 _mm512_set1_ps(float x) {
  return (__m512)_mm512_set1_epi32(std::bit_cast<int32_t>(x));
}
__m512i _mm512_setr_epi32(auto... x) { return (__m512i)Lanes<int32_t>{x...}; }
__m512i _mm512_setr_epi64(auto... x) { return __m512i{x...}; }

inline __m512i _mm512_loadu_si512(const void* from) {
  __m512i x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
inline __m512 _mm512_loadu_ps(const void* from) { return (__m512)_mm512_loadu_si512(from); }
inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const void* from) {
  return load_lanes<float>(mask, from);
}
inline __m512i _mm512_maskz_loadu_epi16(__mmask32 mask, const void* from) {
  return (__m512i)load_lanes<uint16_t>(mask, from);
}

inline void _mm512_storeu_si512(void* to, __m512i x) { std::memcpy(to, &x, sizeof x); }
inline void _mm512_mask_storeu_ps(void* to, __mmask16 mask, __m512 x) {
  store_lanes<float>(to, mask, x);
}
inline void _mm512_mask_storeu_epi16(void* to, __mmask32 mask, __m512i x) {
  store_lanes<uint16_t>(to, mask, (__m512bh)x);
}

inline __m512i _mm512_add_epi32(__m512i a, __m512i b) {
  return (__m512i)((Lanes<uint32_t>)a + (Lanes<uint32_t>)b);
}

inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  using Half __attribute__((vector_size(32), may_alias)) = float;
  for (int i = 0; i < 2; ++i)
    asm("vfmadd231ps %2, %1, %0" : "+x"(((Half*)&c)[i]) : "x"(((Half*)&a)[i]), "x"(((Half*)&b)[i]));
  return c;
}

// The upper element of each word is added first.
inline __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b) {
  const auto upper = [](__m512bh x) { return (__m512)((Lanes<uint32_t>)x & 0xffff0000); };
  const auto lower = [](__m512bh x) { return (__m512)((Lanes<uint32_t>)x << 16); };
  return _mm512_fmadd_ps(lower(a), lower(b), _mm512_fmadd_ps(upper(a), upper(b), sums));
}

inline __m512bh _mm512_cvtne2ps_pbh(__m512 upper, __m512 lower) {
  return each_lane<uint16_t>(
      [&](size_t i) { return ppl::narrow(i < 16 ? lower[i] : upper[i - 16]).bits; });
}

inline __m512i _mm512_unpacklo_epi16(__m512i a, __m512i b) { return zip_pieces(a, b, 0); }
inline __m512i _mm512_unpackhi_epi16(__m512i a, __m512i b) { return zip_pieces(a, b, 4); }

inline __m512i _mm512_permutexvar_epi64(__m512i indices, __m512i x) {
  return each_lane<int64_t>([&](size_t i) { return x[indices[i] & 7]; });
}

inline __m512i _mm512_permutex2var_epi32(__m512i a, __m512i indices, __m512i b) {
  return (__m512i)each_lane<int32_t>([&](size_t i) {
    const int32_t index = ((Lanes<int32_t>)indices)[i];
    return ((Lanes<int32_t>)(index & 16 ? b : a))[index & 15];
  });
}
