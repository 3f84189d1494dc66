// Products for AVX-512 with bf16. A patch of up to 6 rows and 64 columns stays in 24 registers
// through the whole depth, and goes from there to the result. Each element is one chain of sums in
// the order of depth. The sums of earlier tiles are added last, as a longer chain loses accuracy.
//
// b is packed into panels of 64 columns. a is read where it lies if its words do, and is otherwise
// packed into strips of 16 rows.

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cpu/products/avx512_packing.h"
#include "kernels/cpu/products/lines.h"
#include "kernels/cpu/products/multiplier.h"
#include "kernels/cpu/routines.h"

namespace ppl::cpu {
namespace avx512 {
namespace {

constexpr int patch_rows = 6;
constexpr int64_t panel_columns = 4 * lanes;
constexpr int64_t panel_step_bytes = panel_columns * word_bytes;

// A patch asks for a few lines in every so many steps. More at once would fill the queue of misses.
constexpr int64_t steps_per_fetch = 8;

// Patches of one height that meet one panel of b. All strides are in bytes.
struct Patches {
  int64_t count;
  int64_t rows_apart;
  const std::byte* a;
  int64_t a_row_stride, a_step_stride, a_patch_stride;
  const std::byte* b;
  int64_t steps;
  uint64_t columns;       // A bit for each.
  const std::byte* sums;  // Of earlier tiles, or null.
  int64_t sums_stride;
  std::byte* result;
  int64_t result_stride;
  DType result_dtype;
  bool adds;
  Lines* upcoming;  // Null if neither they nor the result are worth fetching.
};

template <DType Type, int Rows, int Vectors>
PPL_AVX512 inline __attribute__((always_inline)) void take_step(__m512 (&sums)[Rows][Vectors],
                                                                const std::byte* a, int64_t stride,
                                                                const std::byte* b) {
  __m512 right[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) right[v] = _mm512_loadu_ps(b + v * vector_bytes);
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    float word;
    __builtin_memcpy(&word, a + row * stride, sizeof word);
    const __m512 left = _mm512_set1_ps(word);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      if constexpr (Type == DType::f32) {
        sums[row][v] = _mm512_fmadd_ps(left, right[v], sums[row][v]);
      } else {
        sums[row][v] = _mm512_dpbf16_ps(sums[row][v], (__m512bh)left, (__m512bh)right[v]);
      }
    }
  }
}

// Calls visit(sum, mask, address) for each vector of a patch whose elements have `Bytes`.
template <int Bytes, int Rows, int Vectors, class Byte, class Visit>
PPL_AVX512 inline __attribute__((always_inline)) void for_sums(__m512 (&sums)[Rows][Vectors],
                                                               uint64_t columns, Byte* first,
                                                               int64_t stride, Visit visit) {
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row, first += stride) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      visit(sums[row][v], static_cast<__mmask16>(columns >> (v * lanes)),
            first + v * lanes * Bytes);
    }
  }
}

template <int Rows, int Vectors>
PPL_AVX512 inline __attribute__((always_inline)) void add(__m512 (&sums)[Rows][Vectors],
                                                          uint64_t columns, const std::byte* terms,
                                                          int64_t stride) {
  for_sums<4>(sums, columns, terms, stride,
              [](__m512& sum, __mmask16 mask, const std::byte* at)
                  PPL_AVX512 { sum += _mm512_maskz_loadu_ps(mask, at); });
}

template <int Rows, int Vectors>
PPL_AVX512 inline __attribute__((always_inline)) void store(__m512 (&sums)[Rows][Vectors],
                                                            const Patches& patches, std::byte* to) {
  const int64_t stride = patches.result_stride;
  if (patches.result_dtype == DType::bf16) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row, to += stride) {
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; v += 2) {
        _mm512_mask_storeu_epi16(to + v * vector_bytes / 2,
                                 static_cast<__mmask32>(patches.columns >> (v * lanes)),
                                 (__m512i)_mm512_cvtne2ps_pbh(sums[row][v + 1], sums[row][v]));
      }
    }
    return;
  }
  if (patches.adds) add(sums, patches.columns, to, stride);
  for_sums<4>(sums, patches.columns, to, stride,
              [](__m512& sum, __mmask16 mask, std::byte* at)
                  PPL_AVX512 { _mm512_mask_storeu_ps(at, mask, sum); });
}

template <DType Type, int Rows, int Vectors>
PPL_AVX512 void multiply_patch(const Patches& patches) {
  const int64_t a_row_stride = patches.a_row_stride;
  const int64_t a_step_stride = patches.a_step_stride;
  for (int64_t patch = 0; patch < patches.count; ++patch) {
    const int64_t first_row = patch * patches.rows_apart;
    std::byte* const result = patches.result + first_row * patches.result_stride;
    __m512 sums[Rows][Vectors];
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = _mm512_setzero_ps();

    const std::byte* a = patches.a + patch * patches.a_patch_stride;
    const std::byte* b = patches.b;
    int64_t steps = patches.steps;
    for (int64_t fetch = 0; steps >= steps_per_fetch; steps -= steps_per_fetch, ++fetch) {
      if (patches.upcoming) {
        _mm_prefetch(patches.upcoming->next(), _MM_HINT_T1);
        const std::byte* row = result + std::min<int64_t>(fetch, Rows - 1) * patches.result_stride;
        const int64_t half = patches.result_dtype == DType::bf16 ? 0 : 2 * vector_bytes;
        _mm_prefetch(row, _MM_HINT_T1);
        _mm_prefetch(row + vector_bytes, _MM_HINT_T1);
        _mm_prefetch(row + half, _MM_HINT_T1);
        _mm_prefetch(row + half + vector_bytes, _MM_HINT_T1);
      }
#pragma GCC unroll 8
      for (int64_t step = 0; step < steps_per_fetch; ++step) {
        take_step<Type>(sums, a, a_row_stride, b);
        a += a_step_stride;
        b += panel_step_bytes;
      }
    }
    for (; steps > 0; --steps, a += a_step_stride, b += panel_step_bytes) {
      take_step<Type>(sums, a, a_row_stride, b);
    }
    if (patches.sums) {
      add(sums, patches.columns, patches.sums + first_row * patches.sums_stride,
          patches.sums_stride);
    }
    store(sums, patches, result);
  }
}

using PatchCode = void (*)(const Patches&);

template <DType Type, int Vectors>
constexpr auto by_rows = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array<PatchCode, patch_rows>{multiply_patch<Type, Index + 1, Vectors>...};
}
(std::make_integer_sequence<int, patch_rows>());

// A narrow panel takes half the work. Lanes past its columns hold anything, and aren't stored.
const std::array<PatchCode, patch_rows>& code_for(DType dtype, int64_t columns) {
  using enum DType;
  if (columns <= 2 * lanes) return dtype == f32 ? by_rows<f32, 2> : by_rows<bf16, 2>;
  return dtype == f32 ? by_rows<f32, 4> : by_rows<bf16, 4>;
}

// One step more than it needs, so that strips don't fall on the same sets of the cache.
constexpr int64_t strip_bytes(int64_t steps) { return (steps + 1) * vector_bytes; }

// A packed `a` has no strides of its own.
bool is_in_strips(const Matrix& a) { return a.column_stride == 0; }

void multiply(const Form& form, const Tile& tile) {
  const bool strips = is_in_strips(tile.a);
  const Matrix sums{tile.sums, form.columns};
  const Matrix result = tile.result.first ? tile.result : sums;
  const int64_t steps = steps_of(form.depth, form.dtype);
  Lines upcoming(tile.upcoming.first ? tile.upcoming : Runs{tile.b.address});
  Patches patches{.a_row_stride = strips ? word_bytes : tile.a.row_stride * size_of(form.dtype),
                  .a_step_stride = strips ? vector_bytes : word_bytes,
                  .steps = steps,
                  .sums_stride = form.columns * word_bytes,
                  .result_stride = result.row_stride * size_of(result.first.dtype),
                  .result_dtype = result.first.dtype,
                  .adds = tile.adds_to_result,
                  .upcoming = tile.result.first || tile.upcoming.first ? &upcoming : nullptr};
  // Rows come in groups that are all cut alike: strips, or else single patches.
  const int64_t group_rows = strips ? lanes : patch_rows;
  patches.rows_apart = group_rows;
  patches.a_patch_stride = strips ? strip_bytes(steps) : group_rows * patches.a_row_stride;
  // The last rows are shared evenly, since a low patch waits for its own sums.
  const int64_t spare_groups = strips || form.rows % group_rows == 0 ? 0 : 2;
  const int64_t groups = std::max<int64_t>(form.rows / group_rows - spare_groups, 0);

  for (int64_t column = 0; column < form.columns; column += panel_columns) {
    const int64_t columns = std::min(panel_columns, form.columns - column);
    const auto& code = code_for(form.dtype, columns);
    patches.columns = ~uint64_t{0} >> (panel_columns - columns);
    patches.b = tile.b.address + column * steps * word_bytes;
    const auto multiply_groups = [&](int64_t first, int64_t count, int64_t height) {
      patches.count = count;
      for (int64_t row = 0, rows = 0; row < height; row += rows) {
        rows = divide_up(height - row, divide_up(height - row, patch_rows));
        patches.a =
            tile.a.first.address + first * patches.a_patch_stride + row * patches.a_row_stride;
        const int64_t top = first * group_rows + row;
        patches.sums = form.accumulate ? sums.from(top, column).first.address : nullptr;
        patches.result = result.from(top, column).first.address;
        code[rows - 1](patches);
      }
    };
    if (groups > 0) multiply_groups(0, groups, group_rows);
    multiply_groups(groups, 1, form.rows - groups * group_rows);
  }
}

bool has_words_in_place(DType dtype, int64_t column_stride, int64_t depth) {
  return column_stride == 1 && (dtype == DType::f32 || depth % 2 == 0);
}

class Avx512 final : public Multiplier, Microkernel {
 public:
  // A panel of b stays in the second-level cache, and so does a packed block of a.
  Blocking blocking(const Tensor& a) const override {
    const bool packs = !has_words_in_place(a.dtype, a.strides.back(), a.shape.back());
    const int64_t steps = packs ? 512 : 1024;
    return {packs, 512, panel_columns, steps * word_bytes / size_of(a.dtype)};
  }

  Matrix pack_left(Matrix a, int64_t rows, int64_t depth, Pointer room) const override {
    if (has_words_in_place(room.dtype, a.column_stride, depth)) return a;
    pack(a.transposed(), depth, rows,
         {room.address, lanes, strip_bytes(steps_of(depth, room.dtype))});
    return {room, 0, 0};
  }

  Pointer pack_right(Matrix b, int64_t depth, int64_t columns, Pointer room) const override {
    const bool is_panel = b.column_stride == 1 && b.row_stride == panel_columns;
    if (room.dtype == DType::f32 && is_panel && columns == panel_columns) return b.first;
    pack(b, depth, columns,
         {room.address, panel_columns, steps_of(depth, room.dtype) * panel_step_bytes});
    return room;
  }

  Product prepare(const Form& form) const override { return {form, this}; }

  void multiply(const Form& form, const Tile& tile) const override { avx512::multiply(form, tile); }

  int64_t left_elements(int64_t rows, int64_t depth) const override {
    return round_up(rows, lanes) * (round_up(depth, 2) + 2);
  }

  int64_t right_elements(int64_t depth, int64_t columns) const override {
    return round_up(depth, 2) * round_up(columns, panel_columns);
  }

  int64_t scratch_floats(int64_t /*b_elements*/, int64_t /*accumulated*/,
                         DType /*dtype*/) const override {
    return 0;
  }
};

}  // namespace
}  // namespace avx512

const Multiplier& avx512_multiplier() {
  static constexpr avx512::Avx512 instance;
  return instance;
}

}  // namespace ppl::cpu
