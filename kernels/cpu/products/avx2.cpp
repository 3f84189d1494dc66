// Products for AVX2, in fp32. A patch of up to 6 rows and 16 columns stays in 12 registers through
// the whole depth, and goes from there to the result. Each element is one chain of sums in the
// order of depth. The sums of earlier tiles are added last, since a longer chain loses accuracy.
//
// b is packed into panels of 64 columns. a is read where it lies if it is fp32 with dense rows.

#include <immintrin.h>

#include <algorithm>
#include <array>

#include "kernels/cpu/products/lines.h"
#include "kernels/cpu/products/multiplier.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

#define PPL_AVX2 __attribute__((target("avx2,fma")))
#define PPL_AVX2_INLINE PPL_AVX2 inline __attribute__((always_inline))

namespace ppl::cpu {
namespace {

constexpr int64_t lanes = 8;
constexpr int patch_rows = 6;
constexpr int64_t patch_columns = 2 * lanes;
constexpr int64_t panel_columns = 4 * patch_columns;
constexpr int unrolled_steps = 8;
// For each so many steps, a patch asks for one line of what is packed next.
constexpr int64_t steps_per_fetch = 64;

// The patches of a few rows, across one panel.
struct Band {
  Matrix a;
  const float* b;
  int64_t depth, columns;
  Matrix sums;  // Of earlier tiles, if it is set.
  Matrix result;
  bool adds;
  Lines* upcoming;  // May be null.
};

// One row of a patch.
struct Sums {
  __m256 low, high;
};

PPL_AVX2_INLINE Sums load(const float* from, int64_t columns) {
  if (columns == patch_columns) return {_mm256_loadu_ps(from), _mm256_loadu_ps(from + lanes)};
  std::array<float, patch_columns> padded{};
  std::copy_n(from, columns, padded.begin());
  return {_mm256_loadu_ps(padded.data()), _mm256_loadu_ps(padded.data() + lanes)};
}

PPL_AVX2_INLINE void add(Sums& sums, Pointer terms, int64_t columns) {
  const Sums more = load(terms.as<float>(), columns);
  sums = Sums{sums.low + more.low, sums.high + more.high};
}

// Like `narrow`, with each result in the low half of its word.
PPL_AVX2_INLINE __m256i round_to_bf16(__m256 x) {
  const auto bits = (__v8su)x;
  const __v8su nearest = bits + 0x7fff + (bits >> 16 & 1);
  const __m256 is_nan = _mm256_cmp_ps(x, x, _CMP_UNORD_Q);
  return (__m256i)((__v8su)_mm256_blendv_ps((__m256)nearest, (__m256)(bits | 0x400000), is_nan) >>
                   16);
}

PPL_AVX2 void store_some(__m256 low, __m256 high, Pointer to, int64_t columns) {
  for (int64_t i = 0; i < columns; ++i) to.set(i, i < lanes ? low[i] : high[i - lanes]);
}

PPL_AVX2_INLINE void store(Sums sums, Pointer to, int64_t columns) {
  if (columns < patch_columns) {
    store_some(sums.low, sums.high, to, columns);
  } else if (to.dtype == DType::f32) {
    _mm256_storeu_ps(to.as<float>(), sums.low);
    _mm256_storeu_ps(to.as<float>() + lanes, sums.high);
  } else {
    // Packing works within halves of a vector.
    const __m256i mixed = _mm256_packus_epi32(round_to_bf16(sums.low), round_to_bf16(sums.high));
    _mm256_storeu_si256(to.as<__m256i>(), _mm256_permute4x64_epi64(mixed, 0b11'01'10'00));
  }
}

// Left to itself, with all 16 registers in use, GCC moves and spills the sums and gives each
// address a register of its own. The first `asm` prevents the one, and the second the other.
template <int Steps, int Rows>
PPL_AVX2_INLINE void take_steps(Sums (&sums)[Rows], const float* (&a)[Rows], const float*& b) {
#pragma GCC unroll 8
  for (int step = 0; step < Steps; ++step, b += panel_columns) {
    const Sums right = load(b, patch_columns);
    __builtin_prefetch(b + unrolled_steps * panel_columns);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      __m256 left;
      asm volatile("vbroadcastss %3, %2; vfmadd231ps %4, %2, %0; vfmadd231ps %5, %2, %1"
                   : "+x"(sums[row].low), "+x"(sums[row].high), "=&x"(left)
                   : "m"(a[row][step]), "x"(right.low), "x"(right.high));
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    a[row] += Steps;
    asm("" : "+r"(a[row]));
  }
}

template <int Rows>
PPL_AVX2_INLINE void multiply_patch(const Band& band, int64_t column, int64_t columns) {
  Sums sums[Rows];
  const float* a[Rows];
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    a[row] = band.a.first.as<float>() + row * band.a.row_stride;
    __builtin_prefetch(band.result.from(row, column).first.address);
    sums[row] = Sums{};
  }

  for (int64_t step = 0; band.upcoming && step < band.depth; step += steps_per_fetch)
    _mm_prefetch(band.upcoming->next(), _MM_HINT_T1);

  const float* b = band.b + column;
  int64_t steps = band.depth;
  for (; steps >= unrolled_steps; steps -= unrolled_steps) take_steps<unrolled_steps>(sums, a, b);
  for (; steps > 0; --steps) take_steps<1>(sums, a, b);

#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    const Pointer to = band.result.from(row, column).first;
    if (band.sums.first) add(sums[row], band.sums.from(row, column).first, columns);
    if (band.adds) add(sums[row], to, columns);
    store(sums[row], to, columns);
  }
}

template <int Rows>
PPL_AVX2 void multiply_band(const Band& band) {
  int64_t column = 0;
  for (; column + patch_columns <= band.columns; column += patch_columns)
    multiply_patch<Rows>(band, column, patch_columns);
  if (column < band.columns) multiply_patch<Rows>(band, column, band.columns - column);
}

constexpr std::array by_rows{multiply_band<1>, multiply_band<2>, multiply_band<3>,
                             multiply_band<4>, multiply_band<5>, multiply_band<6>};

void multiply(const Form& form, const Tile& tile) {
  Lines upcoming(tile.upcoming);
  const Matrix sums{tile.sums, form.columns};
  const Matrix result = tile.result.first ? tile.result : sums;
  for (int64_t column = 0; column < form.columns; column += panel_columns) {
    // The last rows are shared evenly, since a low patch waits for its own sums.
    for (int64_t row = 0, rows = 0; row < form.rows; row += rows) {
      const int64_t left = form.rows - row;
      rows = left > 2 * patch_rows ? patch_rows : divide_up(left, divide_up(left, patch_rows));
      by_rows[rows - 1]({.a = tile.a.from(row, 0),
                         .b = tile.b.as<float>() + column * form.depth,
                         .depth = form.depth,
                         .columns = std::min(panel_columns, form.columns - column),
                         .sums = form.accumulate ? sums.from(row, column) : Matrix(),
                         .result = result.from(row, column),
                         .adds = tile.adds_to_result,
                         .upcoming = tile.upcoming.first ? &upcoming : nullptr});
    }
  }
}

// An odd number of cache lines, so that the rows of a patch fall on different sets.
constexpr int64_t packed_stride(int64_t depth) { return (divide_up(depth, 16) | 1) * 16; }

class Avx2 final : public Multiplier, Microkernel {
 public:
  Blocking blocking(const Tensor& a) const override {
    return {a.dtype != DType::f32 || a.strides.back() != 1, 512, panel_columns, 768};
  }

  Matrix pack_left(Matrix a, int64_t rows, int64_t depth, Pointer room) const override {
    if (a.first.dtype == DType::f32 && a.column_stride == 1) return a;
    const Matrix packed{room, packed_stride(depth)};
    tile_loops().copy(a, packed, rows, depth);
    return packed;
  }

  // A patch's lanes past the last column hold anything, and aren't stored.
  Pointer pack_right(Matrix b, int64_t depth, int64_t columns, Pointer room) const override {
    const bool is_panel = b.column_stride == 1 && b.row_stride == panel_columns;
    if (b.first.dtype == DType::f32 && is_panel && columns == panel_columns) return b.first;
    for (int64_t column = 0; column < columns; column += panel_columns) {
      tile_loops().copy(b.from(0, column), {room + column * depth, panel_columns}, depth,
                        std::min(panel_columns, columns - column));
    }
    return room;
  }

  Product prepare(const Form& form) const override { return {form, this}; }

  void multiply(const Form& form, const Tile& tile) const override { cpu::multiply(form, tile); }

  int64_t left_elements(int64_t rows, int64_t depth) const override {
    return rows * packed_stride(depth);
  }

  int64_t right_elements(int64_t depth, int64_t columns) const override {
    return depth * round_up(columns, panel_columns);
  }

  int64_t scratch_floats(int64_t /*b_elements*/, int64_t /*accumulated*/,
                         DType /*dtype*/) const override {
    return 0;
  }
};

}  // namespace

const Multiplier& avx2_multiplier() {
  static constexpr Avx2 instance;
  return instance;
}

}  // namespace ppl::cpu
