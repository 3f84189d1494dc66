#include "kernels/cpu/products/avx512_packing.h"

// GCC 12 takes the undefined vectors in its own header for a mistake.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

namespace ppl::cpu::avx512 {
namespace {

// Rows are short and lie far apart, so the processor does not fetch them ahead by itself.
constexpr int64_t rows_ahead = 8;

// Up to a vector's worth of bytes, and then zeros. It touches no memory past them.
PPL_AVX512 inline __m512i load_first(const std::byte* from, int64_t bytes) {
  if (bytes >= vector_bytes) return _mm512_loadu_si512(from);
  return _mm512_maskz_loadu_epi16(_bzhi_u32(~0U, bytes / 2), from);
}

// Goes along one step of the panels, a vector at a time.
class Cursor {
 public:
  Cursor(const Panels& panels, int64_t step)
      : at_(panels.first + step * panels.width * word_bytes),
        panel_bytes_(panels.width * word_bytes),
        gap_(panels.stride - panel_bytes_),
        left_(panel_bytes_) {}

  std::byte* next() {
    std::byte* const here = at_;
    at_ += vector_bytes;
    if ((left_ -= vector_bytes) == 0) {
      at_ += gap_;
      left_ = panel_bytes_;
    }
    return here;
  }

 private:
  std::byte* at_;
  int64_t panel_bytes_, gap_, left_;
};

PPL_AVX512 void copy_rows(Matrix b, int64_t depth, int64_t columns, Panels to) {
  const int64_t bytes = columns * word_bytes;
  const int64_t ahead = rows_ahead * b.row_stride * word_bytes;
  for (int64_t step = 0; step < depth; ++step) {
    const std::byte* row = b.from(step, 0).first.address;
    Cursor cursor(to, step);
    for (int64_t at = 0; at < bytes; at += vector_bytes) {
      __builtin_prefetch(row + at + ahead);
      _mm512_storeu_si512(cursor.next(), load_first(row + at, bytes - at));
    }
  }
}

PPL_AVX512 void interleave_rows(Matrix b, int64_t depth, int64_t columns, Panels to) {
  // Unpacking works within pieces of 16 bytes, so each piece first gets 8 bytes of either half.
  const __m512i spread = _mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7);
  const int64_t bytes = columns * size_of(DType::bf16);
  const int64_t stride = b.row_stride * size_of(DType::bf16);
  for (int64_t step = 0; 2 * step < depth; ++step) {
    const std::byte* even = b.from(2 * step, 0).first.address;
    const std::byte* odd = 2 * step + 1 < depth ? b.from(2 * step + 1, 0).first.address : nullptr;
    Cursor cursor(to, step);
    for (int64_t at = 0; at < bytes; at += vector_bytes) {
      __builtin_prefetch(even + at + rows_ahead * stride);
      __builtin_prefetch(even + at + (rows_ahead + 1) * stride);
      const __m512i low = _mm512_permutexvar_epi64(spread, load_first(even + at, bytes - at));
      const __m512i high = odd ? _mm512_permutexvar_epi64(spread, load_first(odd + at, bytes - at))
                               : _mm512_setzero_si512();
      _mm512_storeu_si512(cursor.next(), _mm512_unpacklo_epi16(low, high));
      if (bytes - at <= vector_bytes / 2) break;
      _mm512_storeu_si512(cursor.next(), _mm512_unpackhi_epi16(low, high));
    }
  }
}

// Four rounds that each zip the first half of the vectors with the second.
PPL_AVX512 inline void transpose(__m512i (&words)[lanes]) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(lanes / 2));
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m512i zipped[lanes];
#pragma GCC unroll 8
    for (int i = 0; i < lanes / 2; ++i) {
      zipped[2 * i] = _mm512_permutex2var_epi32(words[i], low, words[i + lanes / 2]);
      zipped[2 * i + 1] = _mm512_permutex2var_epi32(words[i], high, words[i + lanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) words[i] = zipped[i];
  }
}

PPL_AVX512 void transpose_columns(Matrix b, int64_t depth, int64_t columns, Panels to) {
  const int64_t bytes = depth * size_of(b.first.dtype);
  const int64_t stride = b.column_stride * size_of(b.first.dtype);
  const int64_t step_bytes = to.width * word_bytes;
  Cursor cursor(to, 0);
  for (int64_t column = 0; column < columns; column += lanes) {
    const std::byte* source = b.first.address + column * stride;
    std::byte* target = cursor.next();
    for (int64_t at = 0; at < bytes; at += vector_bytes, target += lanes * step_bytes) {
      __m512i words[lanes];
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        words[i] = column + i < columns ? load_first(source + i * stride + at, bytes - at)
                                        : _mm512_setzero_si512();
      }
      transpose(words);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if (at + i * word_bytes < bytes) _mm512_storeu_si512(target + i * step_bytes, words[i]);
      }
    }
  }
}

}  // namespace

void pack(Matrix b, int64_t depth, int64_t columns, Panels to) {
  if (b.column_stride != 1 && columns > 1) return transpose_columns(b, depth, columns, to);
  (b.first.dtype == DType::f32 ? copy_rows : interleave_rows)(b, depth, columns, to);
}

}  // namespace ppl::cpu::avx512
